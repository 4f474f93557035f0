"""The peak memory of the inspected steps in a report: each rank's, what holds it, and what is free."""

import math
from collections.abc import Hashable
from typing import Any

import pandas as pd

from tracekit.findings.finding import MEMORY_GROWTH, OUT_OF_MEMORY
from tracekit.findings.memory_wording import lines_text
from tracekit.findings.remedy import sentences
from tracekit.findings.wording import file_and_line
from tracekit.job.job import Job
from tracekit.job.peak_memory import fit, inspected_devices
from tracekit.loaded import Loaded, has_traces, job_of, snapshots_beside_of, snapshots_of, watched_of
from tracekit.model.allocations import Category
from tracekit.model.demand import Demand
from tracekit.report.markdown_text import grid_markdown, prose
from tracekit.report.plain_text import grid, wrap
from tracekit.summary.allocations import DeviceMemory
from tracekit.tables.device import tensor_memory
from tracekit.text import size

_RANKS = 8
_UNITS = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))
_LEAST_SHOWN = 0.005  # of the highest peak
_CLEARLY_HIGHER = 1.1
_BATCH_SCALES = (8, 4, 2)  # More is further than one run can predict.
_GRAPHS = "What CUDA graphs keep in their own pools counts as unused, so no change is predicted."
_OUTGROWN = "That is only the peak of the inspected steps, and the job later needed more."
_HEADINGS = {
    Category.PARAMETERS: "params",
    Category.GRADIENTS: "grads",
    Category.OPTIMIZER_STATE: "optim",
    Category.GATHERED: "gathered",
    Category.ACTIVATIONS: "activations",
    Category.TEMPORARIES: "temps",
    Category.COMMUNICATION: "comm",
    Category.OTHER: "other",
    Category.UNKNOWN: "unseen",
}


def peak_rows(run: Loaded) -> pd.DataFrame:
    """The table `memory_peaks` of the inspected steps alone, for which no trace is read again."""
    return tensor_memory.memory_peaks(
        tensor_memory.of_inspected_steps(job_of(run)) if has_traces(run) else []
    )


def terminal_block(run: Loaded, width: int) -> str:
    if not (devices := _shown(run)):
        return ""
    title, headings, rows = _table(devices)
    return "\n".join(
        [title, grid(headings, rows, [True] * len(headings), width), wrap(peak_text(run), width)]
    )


def markdown_blocks(run: Loaded) -> list[str]:
    if not (devices := _shown(run)):
        return []
    title, headings, rows = _table(devices)
    return [f"## {title}", grid_markdown(headings, rows, [True] * len(headings)), prose(peak_text(run))]


def peak_text(run: Loaded) -> str:
    """Where the highest peak falls, the lines that hold most of it, and what the free memory could buy."""
    if not (devices := _shown(run)):
        return ""
    rank, memory = max(devices.items(), key=lambda pair: pair[1].peak.used_bytes)
    origin, highest = memory.peak_origin, memory.limits.highest_bytes
    phase = {"optimizer": " in the optimizer", "other": ""}.get(origin.phase, f" in {origin.phase}")
    line = f" at {file_and_line(origin.line)}" if origin.line.line else ""
    elsewhere = f"Outside the inspected steps, it has had {size(highest)} in use."
    return sentences(
        f"Rank {rank} peaks at {size(memory.peak.used_bytes)}{phase if origin.phase else ''}{line}.",
        lines_text(memory.peak),
        elsewhere if highest > _CLEARLY_HIGHER * memory.peak.used_bytes else "",
        _OUTGROWN if memory_findings(run) else _room_text(job_of(run)) if memory.parts else _GRAPHS,
    )


def memory_findings(run: Loaded) -> list[dict[Hashable, Any]]:
    """Those that say that the job ran out of memory, or will."""
    watched = watched_of(run)
    if not (watched.ending or watched.memory.growths or snapshots_of(run) or snapshots_beside_of(run)):
        return []  # The other findings take long to work out.
    findings = run.findings()
    return findings[findings["kind"].isin([OUT_OF_MEMORY, MEMORY_GROWTH])].to_dict("records")


def _shown(run: Loaded) -> dict[int, DeviceMemory]:
    if not has_traces(run):
        return {}
    job = job_of(run)
    ranks = set(job.shown_ranks)
    return {rank: one for rank, one in inspected_devices(job).items() if rank in ranks}


def _table(devices: dict[int, DeviceMemory]) -> tuple[str, list[str], list[list[str]]]:
    """Of many ranks, the fullest and the emptiest."""
    by_peak = sorted(devices, key=lambda rank: -devices[rank].peak.used_bytes)
    ranks = sorted({*by_peak[: _RANKS - 1], by_peak[-1]})
    rows = pd.DataFrame([_row(devices[rank]) for rank in ranks])
    highest = rows["peak"].max()
    rows = rows.loc[:, rows.max() >= _LEAST_SHOWN * highest]
    unit, scale = next((one for one in _UNITS if highest >= one[1]), _UNITS[-1])
    decimals = 0 if highest >= 100 * scale else 1
    texts = [
        [str(rank), *("-" if math.isnan(count) else f"{count / scale:,.{decimals}f}" for count in row)]
        for rank, row in zip(ranks, rows.to_numpy(float), strict=True)
    ]
    some = f"; {len(ranks)} of {len(devices):,} ranks" if len(ranks) < len(devices) else ""
    return f"Memory at its peak ({unit}{some})", ["rank", *rows.columns], texts


def _row(memory: DeviceMemory) -> dict[str, float]:
    held = memory.peak.by_category
    return {
        "peak": memory.peak.used_bytes,
        "capacity": memory.limits.capacity_bytes,
        **{heading: held[category] for category, heading in _HEADINGS.items()},
        "unused": memory.peak.unused_bytes,
    }


def _room_text(job: Job) -> str:
    """Findings already say where recomputing less or gathering less would pay, so this is on the batch."""
    now = fit(job, Demand())
    if now is None or math.isnan(now.free):
        return ""
    for scale in _BATCH_SCALES:
        larger = fit(job, Demand(batch_scale=scale))
        if larger and larger.extra > 0 and not larger.overflows:
            return (
                f"{size(now.free)} is free: a microbatch {scale} times as large would fit, at "
                f"{size(larger.predicted)} (`whatif --batch-scale {scale}`)."
            )
    return f"{size(now.free)} is free." if now.free else "Next to nothing is free."
