"""A run's memory, whatever recorded it."""

import numpy as np
import pandas as pd

from tracekit.loaded.selection import Selection, activity_of, each_of, job_of, path_of, snapshots_of
from tracekit.model.allocations import Allocations, Source
from tracekit.read.dataflow.file import read_dataflow
from tracekit.summary.allocations import state_after
from tracekit.summary.memory.inspected import inspected_allocations
from tracekit.summary.memory.traced import traced_allocations
from tracekit.tables.device import tensor_memory as tables
from tracekit.tables.device.tensor_memory import Recorded


def memory_of(run: Selection) -> list[Recorded]:
    """The recording with the highest peak, for each of the chosen ranks and each device."""
    if snapshots := snapshots_of(run):
        chosen = run._chosen_ranks
        return [one for one in tables.of_snapshots(snapshots.by_rank) if chosen is None or one.rank in chosen]
    return tables.fullest(job_of(run), each_of(run))


def levels_of(run: Selection) -> list[Recorded]:
    """The recordings that show memory over time."""
    return (not snapshots_of(run) and tables.of_traces(job_of(run), each_of(run))) or memory_of(run)


def alive_at(run: Selection, recorded: Recorded, at_us: float) -> pd.DataFrame:
    """The table `memory_at_peak` for any moment. It has no rows for a snapshot, which is read only once."""
    events = _allocations(run, recorded)
    if events is None:
        return tables.holders([])
    event = max(int(np.searchsorted(events.time_ns, round(1000 * at_us), "right")) - 1, 0)
    return tables.holders([(recorded.keys, state_after(events, event))])


def _allocations(run: Selection, recorded: Recorded) -> Allocations | None:
    rank, window, memory = recorded
    if memory.source == Source.SNAPSHOT:
        return None
    file = next(one for one in job_of(run).files if (one.rank, one.window) == (rank, window))
    if memory.source == Source.TRACE:
        return next(one for one in traced_allocations(activity_of(run, file)) if one.device == memory.device)
    dataflow = read_dataflow(path_of(run, file))
    return inspected_allocations(dataflow, memory.device) if dataflow and dataflow.memory else None
