"""The fork server of the collector's tests, with all their scenarios."""

import gpus
import interrupted
import loops
import parallel
import profiling
import stopped
import trouble
import watched
from forkserver import serve

SCENARIOS = {
    **vars(gpus),
    **vars(interrupted),
    **vars(loops),
    **vars(parallel),
    **vars(profiling),
    **vars(stopped),
    **vars(trouble),
    "watched_job": watched.watched_job,
}

serve(SCENARIOS)
