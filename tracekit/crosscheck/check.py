"""The cross-check itself."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pandas as pd

from tracekit.crosscheck.answers import Answer, answers
from tracekit.crosscheck.conventions import Events, applied
from tracekit.hta_bridge import require_own_files
from tracekit.job.job import File
from tracekit.loaded import Loaded, activity_of, job_of, path_of
from tracekit.model.terms import HOST_CAUSES, Mode, WorkKind
from tracekit.model.vocabulary.kernel_names import short_name

Stages = list[tuple[str, Events]]  # tracekit's events, then the events after each of HTA's conventions

_KERNELS = 3  # how many of the costliest are compared
_SMALLEST = {"us": 5e-4, "share": 5e-5}  # half a nanosecond; half of the 0.01% to which HTA rounds
# HTA rounds floats, which now and then tips an end over by 1 us, and gives the briefest events negative
# lengths. This much covers that on the public traces.
_SLACK_US = 2
_SLACK_US_PER_EVENT = 0.003
_TITLES = {
    "span": "span",
    "compute": "compute",
    "non_compute": "exposed non-compute",
    "idle": "idle",
    "overlap": "overlap",
    "type COMPUTATION": "compute kernels",
    "type COMMUNICATION": "communication kernels",
    "type MEMORY": "copies and fills",
}


@dataclass
class Figure:
    figure: str
    unit: str  # `us`, or `share`
    ours: float
    hta: float
    causes: dict[str, float]  # each one's part of `hta - ours`


@dataclass
class Checked:
    rank: int
    window: int
    file: str
    hta_events: int | None  # None if it could not load the file
    crashes: list[str]
    figures: list[Figure] = field(default_factory=list)


def crosscheck(run: Loaded) -> list[Checked]:
    job = job_of(run)
    files = [job.files[index] for index in job.shown_files]
    results = []
    require_own_files(files)
    for file, answer in zip(files, answers([path_of(run, file) for file in files]), strict=True):
        checked = Checked(file.rank, file.window, file.summary.info.path, answer.events, answer.crashes)
        if answer.events is not None and file.summary.mode != Mode.GPU:
            checked.crashes = []  # its analyses are made for device events, and there are none
        elif answer.figures:
            stages = list(applied(activity_of(run, file), answer.conventions))
            checked.figures = _figures(file, answer, stages)
        results.append(checked)
    return results


def _reported(file: File) -> dict[str, float]:
    """What tracekit's own tables give for the file."""
    ns = file.summary.device_ns
    return {
        **{key: ns[key] / 1000 for key in ("span", "compute", "idle")},
        "non_compute": (ns["exposed_comm"] + ns["exposed_memory"]) / 1000,
        "overlap": 1 - ns["exposed_comm"] / ns["comm"] if ns["comm"] else math.nan,
    }


def _busiest(events: Events) -> tuple[list[str], int]:
    """The names of the kernels with the most compute time, and the stream with the most (-1: none)."""
    compute = events.take(events.kind == WorkKind.COMPUTE)
    time = pd.Series(compute.end - compute.start)
    kernels = [str(name) for name in time.groupby(compute.name).sum().nlargest(_KERNELS).index]
    streams = time.groupby(compute.stream).sum().nlargest(1).index
    return kernels, int(streams[0]) if len(streams) else -1


def _slack(key: str, theirs: Events) -> float:
    """How much of a difference may be left over, and still be called rounding."""
    negative_lengths = int((theirs.end < theirs.start).sum())
    slack_us = _SLACK_US + _SLACK_US_PER_EVENT * len(theirs) + negative_lengths
    if key != "overlap":
        return slack_us
    return _SMALLEST["share"] + slack_us / max(theirs.figure("type COMMUNICATION"), 1)


def _causes(key: str, difference: float, stages: Stages) -> dict[str, float]:
    """Each convention's part of the difference, and what is left of it."""
    values = np.nan_to_num([events.figure(key) for _, events in stages]).tolist()
    changes = (after - before for before, after in pairwise(values))
    causes = dict(zip((cause for cause, _ in stages[1:]), changes, strict=True))
    rest = difference - sum(causes.values())
    cause = "rounding" if abs(rest) <= _slack(key, theirs=stages[-1][1]) else "unexplained"
    causes[cause] = causes.get(cause, 0) + rest
    return causes


def _figures(file: File, answer: Answer, stages: Stages) -> list[Figure]:
    ours = stages[0][1]
    kernels, stream = _busiest(ours)
    titles = _TITLES | {f"kernel {name}": short_name(name) for name in kernels}
    titles[f"stream {stream}"] = f"gaps on stream {stream}"

    reported, found = _reported(file), []
    for key, title in titles.items():
        own = reported[key] if key in reported else ours.figure(key)
        hta = answer.figures.get(key)
        if hta is None and key.startswith("kernel ") and "type MEMORY" in answer.figures:
            hta = 0.0  # its kernel breakdown ran, and dropped this kernel
        if hta is None or (math.isnan(own) and math.isnan(hta)):
            continue
        unit = "share" if key == "overlap" else "us"
        causes = _causes(key, float(np.nan_to_num(hta) - np.nan_to_num(own)), stages)
        causes = {cause: part for cause, part in causes.items() if abs(part) > _SMALLEST[unit]}
        found.append(Figure(title, unit, ours=own, hta=hta, causes=causes))
    if (hta := answer.figures.get(f"host_wait {stream}")) is not None:
        cells = file.summary.cells
        own = int(cells.time_ns[np.isin(cells.cause, HOST_CAUSES)].sum()) / 1000
        causes = {"definition": hta - own} if hta != own else {}
        found.append(Figure("host wait", "us", ours=own, hta=hta, causes=causes))
    return found
