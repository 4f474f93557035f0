"""What a rank has noted of its memory: the readings, the censuses, and the moment at which it ran out."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated

import msgspec
import pandas as pd

from tracekit.errors import TracekitError
from tracekit.model.sites import Site, SiteKind
from tracekit.read.csv_log import COUNT, COUNT_OR_NONE, CsvLog
from tracekit.read.files import Warn
from tracekit.read.live import read_record
from tracekit.text import printable
from tracekit_collectors.protocol.live import FAILURE
from tracekit_collectors.protocol.memory_log import (
    AT_END,
    CENSUSES,
    DURING,
    HOST,
    MEMORY_LOG,
    NO_LIMIT,
    PROFILED,
    WORKERS,
    Reading,
)

Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Line = tuple[str, int, str, int]  # the file, the line's number, the function and the line's checksum

_ROOMS = ["room_bytes", "shared_room_bytes"]
_TYPES = dict(zip(Reading._fields, ("int64", "object", "object", "int64", "float64", "float64"), strict=True))


def _is_whole(row: "pd.Series[str]") -> bool:
    """Linux gives the last column in KiB or in pages, and a number that lacks digits is seldom such."""
    room = row["shared_room_bytes"]
    return room == str(NO_LIMIT) or (room.isdecimal() and int(room) % 1024 == 0)


_LOG = CsvLog(
    title="memory log",
    consequence="its rank's growth in memory is unknown",
    columns=dict.fromkeys(Reading._fields, COUNT)
    | dict.fromkeys(_ROOMS, COUNT_OR_NONE)
    | {"taken": f"{AT_END}|{PROFILED}|{DURING}", "place": f"{HOST}|{WORKERS}|gpu[0-9]{{1,3}}"},
    landmark="used_bytes",
    is_whole=_is_whole,
)


def site_of(line: Line) -> Site:
    file, number, function, checksum = line
    return Site(SiteKind.FRAME, printable(function), printable(file), number, checksum)


class Holding(msgspec.Struct):
    """What one of the job's variables holds, by estimate, and what it held at an earlier census."""

    name: str
    size_bytes: dict[str, Count]  # by place
    earlier_bytes: dict[str, Count]
    items: Count  # of a collection
    earlier_items: Count
    passes: Count  # the forward passes whose graphs it keeps; of a collection, only those of a sample
    earlier_passes: Count
    is_bounded: bool
    has_tensors: bool
    has_graph: bool
    lines: list[Line]  # that add to it

    def bytes_in(self, place: str) -> int:
        return self.size_bytes.get(place, 0)

    def grown_in(self, place: str) -> int:
        return self.bytes_in(place) - self.earlier_bytes.get(place, 0)

    @property
    def gained(self) -> int:
        """Items, or for a single tensor the passes in its graph."""
        return self.items - self.earlier_items if self.items else self.passes - self.earlier_passes

    @property
    def sites(self) -> list[Site]:
        return list(map(site_of, self.lines))


class Census(msgspec.Struct):
    step: Count
    earlier_step: Count | None
    line: Line | None  # that the job was running
    saved_on_host_bytes: Count  # by autograd
    holdings: list[Holding]


class Overrun(msgspec.Struct):
    """An allocation that failed. What the allocator did not tell is None."""

    place: str
    step: Count
    asked_bytes: Count | None = None
    free_bytes: Count | None = None
    used_bytes: Count | None = None  # on a GPU, with what is unused in private pools
    private_bytes: Count = 0
    unused_bytes: Count = 0
    allowed_bytes: Count | None = None  # by `set_per_process_memory_fraction`
    is_expandable: bool = False
    is_ulimit: bool = False
    owners: dict[str, Count] = {}  # the bytes of each category that Python can reach
    census: Census | None = None


class _Failure(msgspec.Struct):
    overrun: Overrun | None = None
    worker_was_killed: bool = False


@dataclass(frozen=True)
class RankMemory:
    host: str
    readings: pd.DataFrame  # the columns of `Reading`, in order of step; a room without a limit is NaN
    censuses: dict[str, list[Census]]  # by AT_END, DURING and WORKERS; the latest last
    overrun: Overrun | None = None
    worker_was_killed: bool = False

    @property
    def sites(self) -> list[Site]:
        """All that its censuses name."""
        final = [self.overrun.census] if self.overrun and self.overrun.census else []
        censuses = list(chain(final, *self.censuses.values()))
        running = [site_of(census.line) for census in censuses if census.line]
        return running + [
            site for census in censuses for holding in census.holdings for site in holding.sites
        ]


def read_memory(folder: Path, host: str, warn: Warn, warn_of_cut: Warn) -> RankMemory:
    """What is missing or damaged is left out. Older collectors noted none of it."""
    failure = read_record(folder / FAILURE, _Failure, warn) or _Failure()
    censuses = read_record(folder / CENSUSES, dict[str, list[Census]], warn) or {}
    readings = pd.DataFrame(columns=Reading._fields)
    try:
        if (folder / MEMORY_LOG).exists():
            readings = _LOG.read(folder / MEMORY_LOG, warn_of_cut)
    except TracekitError as error:
        warn(str(error))
    readings = readings.astype(_TYPES).sort_values("step", kind="stable", ignore_index=True)
    readings[_ROOMS] = readings[_ROOMS].mask(readings[_ROOMS] == NO_LIMIT)
    return RankMemory(host, readings, censuses, failure.overrun, failure.worker_was_killed)
