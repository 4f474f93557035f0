"""Whether a place in which no run is found may yet get one."""

import glob
import os
from collections.abc import Sequence

from tracekit.errors import TracekitError
from tracekit.read.discover import discover, is_candidate


def awaits_job(paths: Sequence[str]) -> bool:
    """True for folders without a trace, and for names that could become such folders."""
    try:
        discover(paths)
    except TracekitError:
        return all(os.path.isdir(path) or _could_be_a_new_folder(path) for path in paths)
    return False


def _could_be_a_new_folder(path: str) -> bool:
    return not (os.path.lexists(path) or glob.escape(path) != path or is_candidate(os.path.basename(path)))
