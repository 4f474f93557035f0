"""The table of each rank's memory over the job."""

from collections.abc import Mapping

import pandas as pd

from tracekit.model.table import Table
from tracekit.read.memory_log import RankMemory

MEMORY_HISTORY = Table(
    "memory_history",
    "Memory over the whole job: at the end of some steps, and within a step in which it changed much.",
    {
        "rank": "The rank.",
        "step": "The step.",
        "place": "`host` for the rank's own process, `workers` for what its loaders' workers add to that, or "
        "a GPU, as `gpu0`.",
        "taken": "`end` of the step, `during` it, or the end of one that was `profiled`.",
        "used_bytes": "Resident memory that is no file's; on a GPU, what the tensors take.",
        "limit_bytes": "The use at which the place would run out, if nothing else grew; null if unknown.",
    },
    "There is no memory log. `tracekit collect` keeps one on Linux, unless given --no-step-log.",
)


def memory_history(by_rank: Mapping[int, RankMemory]) -> pd.DataFrame:
    logs = [memory.readings.assign(rank=rank) for rank, memory in by_rank.items() if len(memory.readings)]
    if not logs:
        return MEMORY_HISTORY.frame()
    rows = pd.concat(logs, ignore_index=True)
    room = rows[["room_bytes", "shared_room_bytes"]].min(axis=1)
    return MEMORY_HISTORY.frame(rows.assign(limit_bytes=rows["used_bytes"] + room))
