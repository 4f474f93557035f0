"""`--sync-once` and `--keep-unsharded`: leaving out collectives that a step repeats."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tracekit.job.comm.redundancy import redundancy
from tracekit.job.peak_memory import inspected_devices
from tracekit.model.arrays import marked, pick
from tracekit.model.columns import Array
from tracekit.model.terms import Cause, Phase
from tracekit.model.vocabulary import comm_calls
from tracekit.replay.rewrites.configuration import DoesNotApply
from tracekit.replay.rewrites.data_parallel import gather_rows
from tracekit.replay.rewrites.draft import Draft
from tracekit.summary.avoidable.rows import Reason
from tracekit.text import size


def sync_once(draft: Draft) -> None:
    spared = _repeated(draft, Reason.REPEATED_REDUCTION)
    if not len(spared):
        raise DoesNotApply(
            "--sync-once has nothing to leave out: in no step does DDP or FSDP reduce the gradients of more "
            "than one microbatch."
        )
    _leave_out(draft, spared, comm_calls.REDUCING.match)
    draft.notes.assumptions.append("Adding up gradients on each rank costs no more than it does now.")
    scattered = spared[draft.rows["kind"].to_numpy()[spared] == "reduce_scatter"]
    if len(scattered):
        _note_unsharded(draft, scattered, "gradients until the last microbatch")


def keep_unsharded(draft: Draft) -> None:
    gathers = gather_rows(draft.job)
    if not len(gathers):
        raise DoesNotApply("--keep-unsharded is for FSDP's all-gathers, and the traces have none.")
    in_forward = draft.rows["phase"].to_numpy()[gathers] == Phase.FORWARD
    spared = np.concatenate([gathers[~in_forward], _repeated(draft, Reason.REPEATED_GATHER)])
    if not len(spared):
        raise DoesNotApply("--keep-unsharded has nothing to leave out: FSDP gathers each unit once per step.")
    _leave_out(draft, spared, comm_calls.GATHERING.match)
    if "fsdp2" in draft.job.features and inspected_devices(draft.job):
        draft.notes.demand = replace(draft.notes.demand, keep_gathered=True)
        return
    draft.notes.assumptions.append("The whole model fits on each rank, beside the activations.")
    _note_unsharded(draft, gathers[in_forward], "parameters from the first forward to the last backward")


def remove(draft: Draft, reason: Reason) -> None:
    """The ranks no longer meet at these collectives. The work that serves them is left to the caller."""
    draft.remove(_repeated(draft, reason))


def _repeated(draft: Draft, reason: Reason) -> Array:
    rows = redundancy(draft.job)
    return np.asarray(rows.index[rows["reason"] == reason], int)


def _leave_out(draft: Draft, rows: Array, serves_them: Callable[[str], object]) -> None:
    """Removes the collectives, and in their passes the copies and the host time that only serve them."""
    labels = draft.labels
    draft.remove(rows)
    serving = draft.graph.labels_inside(serves_them) & (labels.cause != Cause.COMM_TRANSFER)
    spared_pass = marked(draft.pass_at(draft.launch_of(rows)), len(draft.landmarks.passes))
    in_spared_pass = pick(spared_pass, draft.pass_at(draft.part_launches()), False)
    draft.scale(np.where(serving[draft.parts.label] & in_spared_pass, 0, 1))


def bytes_per_pass(draft: Draft, rows: Array) -> float:
    """The most that these collectives carry in one pass, which is the whole model; 0 if unknown."""
    own = draft.pass_at(draft.launch_of(rows))
    return float(np.bincount(own + 1, weights=np.nan_to_num(draft.costs.bytes[rows])).max(initial=0))


def _note_unsharded(draft: Draft, rows: Array, what: str) -> None:
    extra_bytes = bytes_per_pass(draft, rows)
    if extra_bytes:
        draft.notes.costs_memory(
            f"Each rank holds up to {size(extra_bytes)} of unsharded {what}.", extra_bytes
        )
    else:
        draft.notes.memory_is_unknown = True
        draft.notes.memory.append(
            f"Each rank holds all the unsharded {what}; the traces do not give their size."
        )
