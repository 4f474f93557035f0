"""The edits that turn activation checkpointing on and off."""

import numpy as np
import pandas as pd

from tracekit.job.account.cells import cells
from tracekit.job.peak_memory import inspected_devices
from tracekit.job.recorded_cells import first_cell
from tracekit.model.terms import Cause, Phase
from tracekit.replay.cells import scaled_cells
from tracekit.replay.rewrites.configuration import DoesNotApply
from tracekit.replay.simulate import Edit, Replay
from tracekit.summary.avoidable.rows import Reason

_IN_A_LAYER = r"\.\d+\b"


def without_recomputation(replay: Replay) -> Edit:
    job = replay.job
    rows = job.gather("avoidable").query(f"reason == {Reason.RECOMPUTATION:d}")
    if not len(rows):
        raise DoesNotApply("--recompute off is for activation checkpointing, and the traces show none.")
    saved_ns = rows["saved_ns"].groupby(first_cell(job)[rows["file"]] + rows["cell"].to_numpy()).sum()
    own = cells(job).loc[saved_ns.index]
    return scaled_cells(replay, own, (1 - saved_ns / _own_ns(own).clip(lower=1)).clip(lower=0).to_numpy())


def with_recomputation(replay: Replay) -> Edit:
    """Backward grows by the time of the layers' forward, less what it repeats already."""
    job = replay.job
    if any(one.parts and not one.parts.layers for one in inspected_devices(job).values()):
        raise DoesNotApply(
            "--recompute on checkpoints each of a model's repeated layers, and the inspected steps show none "
            "that is trained. A layer is seen only in a `ModuleList` or a `Sequential` that is not compiled."
        )
    rows = cells(job)
    rows = rows[rows["cause"].isin((Cause.COMPUTE, Cause.MEMORY, Cause.HOST_DISPATCH))]
    forward, backward = (rows[rows["phase"] == phase] for phase in (Phase.FORWARD, Phase.BACKWARD))
    if not len(backward):
        raise DoesNotApply("--recompute on needs a backward pass, and the traces show none.")
    in_layers = forward["module"].astype(str).str.contains(_IN_A_LAYER)
    forward = forward[in_layers] if in_layers.any() else forward
    repeated = job.gather("avoidable").query(f"reason == {Reason.RECOMPUTATION:d} and step_index >= 0")
    forward_ns, backward_ns = (_by_file(replay, one["file"], _own_ns(one)) for one in (forward, backward))
    added_ns = (forward_ns - _by_file(replay, repeated["file"], repeated["saved_ns"])).clip(0)
    return scaled_cells(replay, backward, (1 + added_ns / np.maximum(backward_ns, 1))[backward["file"]])


def _own_ns(rows: pd.DataFrame) -> "pd.Series[int]":
    return rows[["work_ns", "host_ns"]].max(axis=1)


def _by_file(replay: Replay, file: "pd.Series[int]", time_ns: "pd.Series[int]") -> np.ndarray:
    return np.bincount(file.to_numpy(int), time_ns.to_numpy(float), len(replay.job.files))
