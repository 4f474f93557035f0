"""What one launch measured, over all its ranks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tracekit.bench.trials import Outcome
from tracekit.model.columns import Array


@dataclass(frozen=True)
class Batch:
    """Per step, over all ranks. The model's first input is what counts."""

    samples: int
    elements: int
    tokens: int  # with padding; 0 unless the input is rows of integers
    is_certain: bool = True  # False if ranks get equal batches, which may be one batch of a split model


@dataclass(frozen=True)
class Evidence:
    """What a launch learnt. Parameters are samples of each rank's part, one after another."""

    steps: int
    losses: Array | None  # by step: the sum over its backward passes, averaged over the ranks that have one
    learning_rates: Sequence[Sequence[float]] = ()  # by step: the distinct ones
    hyperparameters: Sequence[tuple[str, Sequence[float]]] = ()
    batch: Batch | None = None  # None unless the watched steps agree
    half_precision: bool = False
    layout: object = None  # Parameters can be compared only where this is equal.
    early_parameters: Array | None = None
    parameters: Array | None = None  # after the last step; None if the job ended before the planned one
    checksum: object = None

    def until(self, steps: int) -> "Evidence":
        """As if the launch had ended there. Its parameters at that point are not known."""
        if steps >= self.steps:
            return self
        losses = None if self.losses is None else self.losses[:steps]
        rates = self.learning_rates[:steps]
        return replace(self, steps=steps, losses=losses, learning_rates=rates, parameters=None, checksum=None)


@dataclass(frozen=True)
class Launch:
    step_us: Array  # by rank and step. Nothing marks the start of step 0, so it has NaN.
    compiled_until: int  # the number of steps by whose end torch.compile had done all its work
    peak_bytes: int  # of the fullest rank
    memory_of: str  # `GPU` or `process`
    evidence: Evidence | None
    why_no_evidence: str | None = None

    @property
    def steps(self) -> int:
        return int(self.step_us.shape[1])

    def mean_step_us(self, warmup: int, steps: int) -> float:
        """Not the median, which would hide what happens only every few steps."""
        return float(self.step_us[:, warmup:steps].mean(axis=1).max())


def launch_of(outcome: Outcome) -> Launch | None:
    by_length = sorted(outcome.records, key=lambda record: (record["finished"], len(record["step_us"])))
    by_rank = {record["rank"]: record for record in by_length}  # A helper may have stepped too.
    records = [by_rank[rank] for rank in sorted(by_rank)]
    if not records:
        return None
    steps = min(len(record["step_us"]) for record in records) + 1
    errors = [record["learning_error"] for record in records if record["learning_error"]]
    if len(outcome.records) < outcome.ranks:
        errors.append("not every rank reported")
    return Launch(
        step_us=np.array([[np.nan, *record["step_us"][: steps - 1]] for record in records]),
        compiled_until=max(record["compiled_until"] for record in records),
        peak_bytes=max(record["peak_bytes"] for record in records),
        memory_of=records[0]["memory_of"],
        evidence=None if errors else _evidence([record["learning"] for record in records], steps),
        why_no_evidence=errors[0] if errors else None,
    )


def _evidence(ranks: list[dict[str, Any]], steps: int) -> Evidence:
    seen = [rank["losses"][:steps] for rank in ranks if any(loss is not None for loss in rank["losses"])]
    losses = [[loss or 0.0 for loss in of_rank] for of_rank in seen]
    ended_together = all(rank["checksum"] and len(rank["losses"]) == steps for rank in ranks)
    return Evidence(
        steps=steps,
        losses=np.mean(losses, axis=0) if losses else None,
        learning_rates=[
            sorted({rate for rank in ranks for rate in rank["learning_rates"][step]}) for step in range(steps)
        ],
        hyperparameters=list(ranks[0]["hyperparameters"].items()),
        batch=_batch(ranks),
        half_precision=any(rank["half_precision"] for rank in ranks),
        layout=[rank["sizes"] for rank in ranks],
        early_parameters=_joined([rank["early_parameters"] for rank in ranks]),
        parameters=_joined([rank["parameters"] for rank in ranks]) if ended_together else None,
        checksum=[rank["checksum"] for rank in ranks] if ended_together else None,
    )


def _joined(by_rank: list[list[list[float]] | None]) -> Array | None:
    if not all(by_rank):
        return None
    return np.concatenate([sample for of_rank in by_rank for sample in of_rank or ()])


def _batch(ranks: list[dict[str, Any]]) -> Batch | None:
    fed = [rank for rank in ranks if rank["first_batch"]]
    is_certain = all(rank["replicas"] for rank in fed) or len({rank["first_batch"] for rank in fed}) == len(
        fed
    )
    by_step = list(zip(*(rank["batches"] for rank in fed), strict=False))

    def steady(name: str) -> int:
        totals = {sum(batch[name] for batch in step) for step in by_step}
        return totals.pop() if len(totals) == 1 else 0

    samples = steady("samples")
    return Batch(samples, steady("elements"), steady("tokens"), is_certain) if samples else None
