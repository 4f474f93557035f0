"""How much memory is in use, when does it peak, and who holds it then?"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from tracekit.job.job import Each, Job
from tracekit.model.activity import Activity
from tracekit.model.arguments import number_in
from tracekit.model.arrays import group, pick
from tracekit.model.columns import Array
from tracekit.model.table import Table
from tracekit.model.terms import Phase
from tracekit.model.trace import GpuProperty, MemoryEvents
from tracekit.summary.attribution import Attribution
from tracekit.summary.memory_use import pools
from tracekit.tables.details import from_files
from tracekit.tables.sums import stacked, summed

_BUCKETS = 1000  # about the width of a chart in pixels
_EARLIER = "(before the recording)"
_NEEDS = "The traces hold no allocations. Record them with `tracekit collect --memory`."
_DEVICE = "`cpu`, or `gpu` and its number."
_AT = "Host time since the start of the rank's trace."
_RESERVED = "Held by the caching allocator, in use or not; empty on a CPU."

MEMORY = Table(
    "memory",
    "Tensor memory over time. A long trace is cut into 1,000 parts, each with its highest and lowest level.",
    {
        "rank": "The rank.",
        "window": "The profiling window.",
        "device": _DEVICE,
        "at_us": _AT,
        "allocated_bytes": "In use; see `absolute` in the `memory_peaks` table.",
        "reserved_bytes": _RESERVED,
    },
    _NEEDS,
)
MEMORY_PEAKS = Table(
    "memory_peaks",
    "The most tensor memory in use on each rank and device.",
    {
        "rank": "The rank.",
        "device": _DEVICE,
        "peak_bytes": "In use at the peak.",
        "absolute": "Whether that includes allocations before profiling. Not on a CPU or in old files.",
        "reserved_bytes": f"The most at any time. {_RESERVED}",
        "capacity_bytes": "The GPU's memory, where the trace gives it.",
        "window": "The profiling window of the peak.",
        "step": "The step that the host was in; empty outside all.",
        "at_us": _AT,
        "phase": "The phase that the host was in.",
        "operator": "The outermost operator that made the last allocation.",
    },
    _NEEDS,
)
MEMORY_AT_PEAK = Table(
    "memory_at_peak",
    "What is live at each peak, by what allocated it.",
    {
        "rank": "The rank.",
        "device": _DEVICE,
        "category": "What the memory is for, such as `activations`. Only from a memory snapshot.",
        "line": "The line that allocated it. Only from a memory snapshot.",
        "operator": f"The outermost operator. `{_EARLIER}` is the rest: usually weights and optimizer state.",
        "phase": "The phase that allocated it.",
        "blocks": "Allocations; empty for the rest.",
        "size_bytes": "Their size.",
        "share": "Their share of the peak.",
    },
    "The traces hold no allocations with addresses. Record them with `tracekit collect --memory`.",
)


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    return stacked(*parts) if parts else pd.DataFrame()


def _allocators(attribution: Attribution, events: MemoryEvents) -> dict[str, Array]:
    """The outermost operator and the phase in which each event happened."""
    calls, thread = attribution.calls, attribution.activity.thread
    outermost = np.flatnonzero(attribution.operator == np.arange(len(attribution.operator)))
    span = attribution.open_at(
        start=calls.start[outermost],
        end=calls.end[outermost] + 1,
        thread=attribution.thread[outermost],
        at=events.time,
        at_thread=events.thread,
    )
    phase = Phase.spell(thread.phase[thread.index_at(events.time)])
    return {"operator": attribution.operator_names(pick(outermost, span)), "phase": phase}


def level_rows(activity: Activity, steps: tuple[int, ...] | None) -> pd.DataFrame:
    parts = []
    for pool in pools(activity, steps):
        rows = pool.chosen
        if len(rows) > 2 * _BUCKETS:
            bucket = np.arange(len(rows)) * _BUCKETS // len(rows)
            buckets = pd.Series(pool.level[rows], index=rows).groupby(bucket)
            rows = np.unique(np.concatenate([buckets.idxmax(), buckets.idxmin(), rows[[0, -1]]]))
        columns = {"at_ns": pool.events.time, "allocated_bytes": pool.level, "reserved_bytes": pool.reserved}
        parts.append(
            pd.DataFrame({name: one[rows] for name, one in columns.items()}).assign(device=pool.device)
        )
    return _joined(parts)


def peak_rows(activity: Activity, steps: tuple[int, ...] | None) -> pd.DataFrame:
    attribution, markers, rows = Attribution(activity), activity.markers, []
    capacity = {
        f"gpu{one.get('id')}": number_in(GpuProperty.MEMORY_BYTES)(one) for one in activity.trace.info.devices
    }
    for pool in pools(activity, steps):
        event = pool.events.take(slice(pool.peak, pool.peak + 1))
        step = markers.index_at(event.time)[0]
        rows.append(
            {
                "device": pool.device,
                "peak_bytes": pool.level[pool.peak],
                "absolute": pool.absolute,
                "reserved_bytes": np.fmax.reduce(pool.reserved[pool.chosen]),
                "capacity_bytes": capacity.get(pool.device, np.nan),
                "step": markers.number[step] if step >= 0 else np.nan,
                "at_ns": event.time[0],
                **{name: values[0] for name, values in _allocators(attribution, event).items()},
            }
        )
    return pd.DataFrame(rows)


def live_rows(activity: Activity, steps: tuple[int, ...] | None) -> pd.DataFrame:
    attribution, parts = Attribution(activity), []
    for pool in pools(activity, steps):
        if (pool.events.address == -1).any():
            continue
        # A block is live at the peak if the last event at its address until then was an allocation.
        newest_first = pool.events.take(slice(pool.peak, None, -1))
        last = newest_first.take(group(newest_first.address)[1])
        live = last.take(last.bytes > 0)
        rows = summed(_allocators(attribution, live), blocks=1, size_bytes=live.bytes)
        if (rest := pool.level[pool.peak] - live.bytes.sum()) > 0:
            earlier = {"operator": [_EARLIER], "phase": "", "blocks": np.nan, "size_bytes": float(rest)}
            rows = stacked(rows, pd.DataFrame(earlier))
        parts.append(rows.assign(device=pool.device, share=rows["size_bytes"] / rows["size_bytes"].sum()))
    return _joined(parts)


def _rows(job: Job, each: Each, function: Callable[..., pd.DataFrame]) -> pd.DataFrame:
    if "memory" not in job.features:
        return pd.DataFrame()
    parts = []
    for ahead in sorted({file.numbers_ahead for file in job.files}):  # each trace goes by its own numbers
        files = [index for index in job.shown_files if job.files[index].numbers_ahead == ahead]
        steps = job.chosen_steps and tuple(sorted(number + ahead for number in job.chosen_steps))
        rows = from_files(job, each, files, function, steps)
        parts.append(rows.assign(step=rows["step"] - ahead) if "step" in rows else rows)
    return _joined(parts)


def memory(job: Job, each: Each) -> pd.DataFrame:
    return MEMORY.frame(_rows(job, each, level_rows))


def memory_peaks(job: Job, each: Each) -> pd.DataFrame:
    if not len(rows := _rows(job, each, peak_rows)):
        return MEMORY_PEAKS.frame()
    rows["reserved_bytes"] = rows.groupby(["rank", "device"])["reserved_bytes"].transform("max")
    rows = rows.sort_values("peak_bytes", ascending=False, kind="stable").drop_duplicates(["rank", "device"])
    return MEMORY_PEAKS.frame(
        rows.sort_values(["rank", "device"], ascending=[True, False]).astype({"step": "Int64"})
    )


def memory_at_peak(job: Job, each: Each) -> pd.DataFrame:
    if not len(rows := _rows(job, each, live_rows)):
        return MEMORY_AT_PEAK.frame()
    rows = rows.merge(memory_peaks(job, each)[["rank", "device", "window"]]).astype({"blocks": "Int64"})
    rows = rows.assign(category="", line="")
    return MEMORY_AT_PEAK.frame(
        rows.sort_values(["rank", "device", "size_bytes"], ascending=[True, False, False])
    )
