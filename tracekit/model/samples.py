"""The samples of the training thread's Python stack that `tracekit collect` puts in a trace."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import msgspec
import numpy as np

from tracekit.model.arrays import group, strings
from tracekit.model.collector_notes import Count, NotedLine, noted, site_of
from tracekit.model.columns import Array
from tracekit.model.sites import Site, SiteKind
from tracekit.model.stacks import Stack
from tracekit.model.trace import TraceInfo

_LAYER_NUMBER = re.compile(r"(?<=\.)\d+\b")


class _Recorded(msgspec.Struct):
    lines: list[NotedLine]
    stacks: list[list[Count]]
    start_ns: Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
    time_us: list[Count]
    stack: list[Count]
    kinds: list[Literal["user", "library", "module"]] = []  # of `lines`; without it, all are the user's

    def is_consistent(self) -> bool:
        return (
            len(self.time_us) == len(self.stack)
            and len(self.kinds) in (0, len(self.lines))
            and max(self.stack, default=-1) < len(self.stacks)
            and all(line < len(self.lines) for stack in self.stacks for line in stack)
        )


class _WithLines(msgspec.Struct):
    lines: list[NotedLine]


class _WithFiles(msgspec.Struct):
    files: dict[str, str]


_NONE = _Recorded(lines=[], stacks=[], start_ns=0, time_us=[], stack=[])


@dataclass
class Samples:
    time: Array  # in order, on the trace's clock
    stack: Array  # for each sample, its index in `stacks`
    stacks: list[Stack]  # their frames index `lines`
    lines: Array  # of Sites: lines outside torch, and calls of modules
    in_library: Array  # of each of those

    def __len__(self) -> int:
        return len(self.time)

    def across_layers(self) -> tuple[Array, list[Stack]]:
        """`lines` and `stacks` with `*` for a layer's number. Samples are too few to tell layers apart."""
        sites = strings(
            [
                replace(site, name=_LAYER_NUMBER.sub("*", site.name))
                if site.kind == SiteKind.MODULE
                else site
                for site in self.lines
            ]
        )
        code, first = group(sites)
        same = first[code].tolist()
        return sites, [tuple(same[frame] for frame in stack) for stack in self.stacks]


def sampled_lines(info: TraceInfo) -> list[Site]:
    """Those of the training thread, of the threads that held the GIL, and of the loader's workers."""
    sections = (noted(info, key, _WithLines) for key in ("samples", "gil", "workers"))
    return [site_of(line) for section in sections if section for line in section.lines]


def sampled_files(info: TraceInfo) -> dict[str, str]:
    """The digest of each of the user's files in which the training thread was seen."""
    section = noted(info, "samples", _WithFiles)
    return section.files if section else {}


def samples_of(info: TraceInfo) -> Samples:
    """Those within the trace. Damaged metadata counts as none: findings then only lack their lines."""
    recorded = noted(info, "samples", _Recorded)
    if not recorded or not recorded.is_consistent():
        recorded = _NONE
    time = np.array(recorded.time_us, np.int64) * 1000 + (recorded.start_ns - info.origin_ns)
    kept = np.flatnonzero((time >= 0) & (time < info.length_ns))
    kept = kept[np.argsort(time[kept], kind="stable")]
    kinds = recorded.kinds or ["user"] * len(recorded.lines)
    lines = [
        Site(SiteKind.MODULE if kind == "module" else SiteKind.FRAME, name, file, line, checksum)
        for kind, (file, line, name, checksum) in zip(kinds, recorded.lines, strict=True)
    ]
    return Samples(
        time=time[kept],
        stack=np.array(recorded.stack, np.int64)[kept],
        stacks=list(map(tuple, recorded.stacks)),
        lines=strings(lines),
        in_library=np.array([kind == "library" for kind in kinds], bool),
    )
