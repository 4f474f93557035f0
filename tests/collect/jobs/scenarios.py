"""The fork server of the collector's tests, with all their scenarios."""

import crashing
import gpus
import inspected
import interrupted
import leaking
import loops
import needless
import parallel
import peaks
import profiling
import stopped

# Every scenario would import the first anew as it builds its optimizer, and many would import the others.
import torch._dynamo
import torch.distributed.fsdp
import torch.distributed.optim
import torch.distributed.pipelining  # noqa: F401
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
    **{f"inspected.{name}": value for name, value in vars(inspected).items()},
    **{f"leaking.{name}": value for name, value in vars(leaking).items()},
    **{f"peaks.{name}": value for name, value in vars(peaks).items()},
    **{f"needless.{name}": value for name, value in vars(needless).items()},
    "crashing_job": crashing.crashing_job,
    "failing_early": crashing.failing_early,
    "watched_job": watched.watched_job,
}

serve(SCENARIOS)
