"""A run's files, handed to HolisticTraceAnalysis."""

import os
import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from tracekit.errors import TracekitError, missing_extra
from tracekit.job.job import File, Job
from tracekit.model.trace import PROFILER
from tracekit.text import ranges


def require_hta() -> None:
    if find_spec("hta") is None:
        raise missing_extra("HolisticTraceAnalysis", "hta")


def pandas_caveat() -> str:
    if int(pd.__version__.partition(".")[0]) < 3:
        return ""
    return (
        "With pandas 3, HTA 0.5 fails on some files, and in its CUPTI counters, kernel sequences and "
        "critical path. Install tracekit's `hta` extra, which holds pandas below 3."
    )


def require_own_files(files: Sequence[File]) -> None:
    for info in (file.summary.info for file in files):
        if info.tool != PROFILER or info.merged:
            what = "merges several ranks" if info.merged else f"comes from {info.tool}"
            raise TracekitError(
                f"{info.path} {what}, and HTA reads only torch.profiler's files of single ranks. Give those."
            )


def trace_analysis(job: Job, path_of: Callable[[File], Path], include_last_profiler_step: bool) -> Any:
    require_hta()
    if len(windows := set(job.window.tolist())) > 1:
        raise TracekitError(
            f"HTA takes one file per rank, and this run has windows {ranges(windows)}. "
            f"Choose one, as in run.select(window={min(windows)}).to_hta()."
        )
    from hta.trace_analysis import TraceAnalysis

    if caveat := pandas_caveat():
        warnings.warn(caveat, stacklevel=3)
    shown = [job.files[index] for index in job.shown_files]
    require_own_files(shown)
    files = {file.rank: os.path.abspath(path_of(file)) for file in shown}
    first = next(iter(files.values()))
    try:
        return TraceAnalysis(files, os.path.dirname(first), include_last_profiler_step)
    except Exception as error:
        raise TracekitError(
            f"HTA could not load {first}{' or a file beside it' if len(files) > 1 else ''} "
            f"({type(error).__name__}: {error}). `tracekit crosscheck` shows which files it reads."
        ) from error
