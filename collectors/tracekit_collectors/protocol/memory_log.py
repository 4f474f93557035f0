"""A rank's memory over the whole job. Old readings are thinned, so that the log's size is bounded.

The parent imports this module for the names of the files, places and columns.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from tracekit_collectors.protocol.live import RankFolder

MEMORY_LOG = "memory.csv"
CENSUSES = "censuses"  # what the job's variables held at the latest censuses, as JSON

HOST, WORKERS = "host", "workers"  # The other places are GPUs, as `gpu0`.
NO_LIMIT = -1
# When a reading was taken: at the end of a step, of one in which a profiler held memory, or during a step.
AT_END, PROFILED, DURING = "end", "profiled", "during"
KEPT_READINGS = 512  # at most, per place and evenly over the steps. They are thinned at twice as many.


class Reading(NamedTuple):
    step: int
    taken: str
    place: str
    used_bytes: int
    room_bytes: int  # how much more the place's own limit allows
    shared_room_bytes: int  # how much more the machine and the control groups allow all their processes


_HEADER = ",".join(Reading._fields) + "\n"


class MemoryLog:
    def __init__(self, folder: RankFolder) -> None:
        self._folder = folder
        self._by_place: dict[str, list[Reading]] = defaultdict(list)
        self._file_is_current = False

    def extend(self, readings: list[Reading]) -> None:
        for reading in readings:
            own = self._by_place[reading.place]
            # A reading during a step may come just before that at the end of the last.
            if own and reading.taken != DURING and reading.step < own[-1].step - 1:  # The rest was set-up.
                own.clear()
                self._file_is_current = False
            own.append(reading)
            if len(own) > 2 * KEPT_READINGS:
                width = 1 << (reading.step // KEPT_READINGS).bit_length()
                own[:] = {one.step // width: one for one in own}.values()
                self._file_is_current = False
        can_append, self._file_is_current = self._file_is_current, False  # in case the write fails
        if can_append:
            self._folder.append(MEMORY_LOG, _lines(readings).encode())
        else:
            self._folder.replace(
                MEMORY_LOG, (_HEADER + "".join(map(_lines, self._by_place.values()))).encode()
            )
        self._file_is_current = True


def _lines(readings: list[Reading]) -> str:
    return "".join([",".join(map(str, reading)) + "\n" for reading in readings])
