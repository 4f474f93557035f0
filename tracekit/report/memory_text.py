"""The verdict on a run that is known only by its memory snapshots."""

from pathlib import PurePosixPath

import pandas as pd

from tracekit.findings.memory_wording import categories_text, lines_text, place_text
from tracekit.loaded import Loaded, snapshots_of
from tracekit.summary.allocations import DeviceMemory
from tracekit.text import plural, size

_ROWS = 8


def _fullest(run: Loaded) -> tuple[int, DeviceMemory]:
    devices = ((rank, one) for rank, own in snapshots_of(run).by_rank.items() for one in own)
    return max(devices, key=lambda pair: pair[1].peak.used_bytes)


def verdict_paragraphs(run: Loaded) -> list[str]:
    """Who ran out, if any did; then the highest peak."""
    by_rank = snapshots_of(run).by_rank
    rank, memory = _fullest(run)
    peak = memory.peak
    who = f"Rank {rank}" + (f" ({memory.device})" if len(by_rank[rank]) > 1 else "")
    titles = [f"{title}." for title in run.findings()["title"].head(1)]
    if titles:  # Its evidence tells what held the memory.
        return [*titles, f"{who} has the highest peak, {size(peak.used_bytes)}."]
    if memory.has_history:
        opening = f"{who} peaks at {size(peak.used_bytes)}{place_text(memory.peak_origin)}."
        closing = "The recorded history shows no failure for lack of memory."
    else:
        opening = f"{who} had {size(peak.used_bytes)} in use at the time of the snapshot."
        closing = (
            "The snapshot has no history, so the real peak is unknown. To record one, call "
            "`torch.cuda.memory._record_memory_history()` before the model is built."
        )
    sentences = [
        f"That is {categories_text(peak)}.",
        lines_text(peak),
        f"Another {size(peak.unused_bytes)} was reserved but unused.",
    ]
    if len(by_rank) > 1:
        lowest = min(max(one.peak.used_bytes for one in own) for own in by_rank.values())
        sentences.append(f"No rank has more, and the lowest has {size(lowest)}.")
    return [opening, " ".join(filter(None, sentences)), closing]


def about(run: Loaded) -> str:
    return (
        f"Read from the snapshots of {plural(len(snapshots_of(run).by_rank), 'rank')}, without step times. "
        "The tables `memory_peaks` and `memory_at_peak` have all rows."
    )


def holder_rows(run: Loaded) -> tuple[str, pd.DataFrame]:
    """A title, and the largest holders at the highest peak. No rows for a run without snapshots."""
    if not snapshots_of(run):
        return "", pd.DataFrame()
    rank, memory = _fullest(run)
    rows = [
        {
            "category": origin.category.value,
            "line": f"{PurePosixPath(origin.line.file).name}:{origin.line.line}" if origin.line.line else "",
            "operator": origin.operator,
            "size_bytes": size_bytes,
        }
        for origin, _, size_bytes in memory.peak.holders[:_ROWS]
    ]
    return f"Alive at the peak of rank {rank}", pd.DataFrame(rows)
