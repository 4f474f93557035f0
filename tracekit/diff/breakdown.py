"""A run reduced to what a comparison needs. The JSON report holds it, so a saved report serves as well."""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec
import numpy as np
import pandas as pd

from tracekit.diff.blind_spots import blind_spots
from tracekit.diff.counts import counts_of
from tracekit.diff.memory import PeakMemory, peak_memory
from tracekit.job.account.cells import cells, kernel_cells
from tracekit.job.account.cpu_use import cpu_use, time_off_core
from tracekit.job.account.dispatch import host_rows
from tracekit.job.account.needless import needless_ns
from tracekit.job.comm.collective_costs import collective_costs
from tracekit.job.counted_steps import job_steps, only_warm_up, per_step
from tracekit.job.job import Job
from tracekit.job.peers.left_out import not_compared, stall_us_by_cause
from tracekit.job.soundness import cannot_tell, sound_choice, sound_part
from tracekit.loaded import Loaded, job_of
from tracekit.model.arrays import group, pick, strings
from tracekit.model.columns import Array
from tracekit.model.frames import key_codes
from tracekit.model.step_bounds import WHOLE_TRACE
from tracekit.model.terms import COMM_CAUSES, Cause, Owner, Phase
from tracekit.model.vocabulary.kernel_names import without_serial
from tracekit.summary.attribution import NO_OPERATOR

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]
Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
_DECIMALS = 4  # of a microsecond: finer than any trace, and it keeps a saved report small


class Part(msgspec.Struct, array_like=True):
    """Something that takes time in a step, as a mean over the ranks."""

    kind: str
    name: str
    detail: str
    mean_us: Amount
    deviation_us: Amount  # from step to step
    calls: Amount


class Finding(msgspec.Struct):
    kind: str
    cause: str
    title: str


class Breakdown(msgspec.Struct):
    steps: Count
    typical_step_us: Amount
    ranks: Count
    world_size: Count | None
    devices: list[str]
    mode: str
    step_source: str
    recorded_with: list[str]
    simulated: bool
    device_events_missing: bool
    findings: list[Finding]
    parts: list[Part]
    counts: dict[str, Annotated[float, msgspec.Meta(ge=0, le=1e30)]] = {}  # older reports have none
    core_wait_us: Amount | None = None  # per step, that the training thread waited for a CPU core
    peak_memory: PeakMemory | None = None
    blind_spots: list[str] | None = None  # None in a report that was saved without them
    left_out: list[str] = []  # the slow or unusual steps that do not count, in words
    stall_us: dict[str, Amount] = {}  # by cause, what the stalls among them would add to the mean step
    only_warm_up: bool = False
    needless_us: dict[str, Amount] = {}  # per step, by kind; empty without inspected steps

    @property
    def has_steps(self) -> bool:
        return self.step_source != WHOLE_TRACE


def breakdown(run: Loaded) -> Breakdown:
    job, ranks = sound_choice(job_of(run)), run.ranks()
    series = _Series(job)
    findings = run.findings()[["kind", "cause", "title"]].to_numpy().tolist()
    return Breakdown(
        steps=series.steps,
        typical_step_us=round(run.typical_step_us, _DECIMALS),
        ranks=len(ranks),
        world_size=job.world_size,
        devices=sorted(set(ranks["device"]) - {""}),
        mode=job.mode.word,
        step_source=job.step_source,
        recorded_with=sorted(job.features & {"shapes", "stacks"}),
        simulated=job.simulated,
        device_events_missing=cannot_tell(job) or not set(job.shown_ranks) <= set(sound_part(job).ranks),
        counts=counts_of(job),
        core_wait_us=_core_wait_us(job),
        peak_memory=peak_memory(job_of(run), job.shown_ranks),
        blind_spots=blind_spots(job),
        left_out=not_compared(job),
        stall_us=stall_us_by_cause(job),
        needless_us={kind: round(ns / 1000, _DECIMALS) for kind, ns in needless_ns(job).items()},
        only_warm_up=only_warm_up(job),
        findings=[Finding(*finding) for finding in findings],
        parts=[
            *_ledger(job, series),
            *_kernels(job, series),
            *_collectives(job, series),
            *_host(job, series),
        ],
    )


def _core_wait_us(job: Job) -> float:
    """As `collect` measured it; in other traces, the stalls that look like it."""
    measured = any(cpu_use(file) for file in job.files)
    rows = time_off_core(job) if measured else host_rows(job)[host_rows(job)["owner"] == Owner.DESCHEDULED]
    by_rank = per_step(job, job.shown(rows), ["rank"], ["lost_ns" if measured else "host_ns"])
    return round(float(by_rank.iloc[:, 1].sum()) / len(job.shown_ranks) / 1000, _DECIMALS)


class _Series:
    """Ranks move together, so each step, averaged over the ranks, is one sample."""

    def __init__(self, job: Job) -> None:
        every = job_steps(job)
        counted = every["counted"].to_numpy() & every["rank"].isin(job.shown_ranks).to_numpy()
        self._sample = np.full(len(every), -1)  # for each step index; -1 if that step does not count
        self._sample[counted] = group(every["key"].to_numpy()[counted])[0]
        self._ranks_in_sample = np.bincount(self._sample[counted])
        self._weight = every["weight"].to_numpy() * counted / every["rank"][counted].nunique()
        self.steps = len(self._ranks_in_sample)

    def parts(
        self, kind: str, rows: pd.DataFrame, ns: str, name: Array, detail: Array | None = None
    ) -> list[Part]:
        """Sums the rows' column `ns`, and their `calls` if they have any, by their name and detail."""
        keep = pick(self._sample, rows["step_index"].to_numpy()) >= 0
        name, detail = name[keep], (strings([""] * len(rows)) if detail is None else detail)[keep]
        part, first = group(name, detail)
        step_index, us = rows["step_index"].to_numpy()[keep], rows[ns].to_numpy()[keep] / 1000
        weight, count = self._weight[step_index], len(first)

        cell = part * self.steps + self._sample[step_index]
        sums = np.bincount(cell, weights=us, minlength=count * self.steps)
        samples = sums.reshape(count, self.steps) / self._ranks_in_sample
        deviation = samples.std(axis=1, ddof=min(self.steps - 1, 1))
        mean = np.bincount(part, weights=us * weight, minlength=count)
        calls = np.bincount(part, weight * (rows["calls"].to_numpy()[keep] if "calls" in rows else 0), count)

        numbers = np.stack([mean, deviation, calls], axis=1).round(_DECIMALS).tolist()
        return [
            Part(kind, name[row], detail[row], *amounts) for row, amounts in zip(first, numbers, strict=True)
        ]


def _spelled(column: "pd.Series[Any]", spell: Callable[[Any], str]) -> Array:
    """`spell` runs once for each distinct value."""
    code, first = group(key_codes(column.array))
    return np.asarray(strings([spell(value) for value in column.array.take(first)])[code])


def _ledger(job: Job, series: _Series) -> list[Part]:
    rows = cells(job)[["step_index", "phase", "cause", "time_ns"]]
    phase, cause = Phase.spell(rows["phase"].to_numpy()), Cause.spell(rows["cause"].to_numpy())
    exposed = rows[rows["cause"].isin(COMM_CAUSES)]
    parts = [
        *series.parts("step", rows, "time_ns", strings(["step"] * len(rows))),
        *series.parts("step", exposed, "time_ns", strings(["exposed_comm"] * len(exposed))),
        *series.parts("cause", rows, "time_ns", cause),
        *series.parts("phase", rows, "time_ns", phase),
        *series.parts("phase_cause", rows, "time_ns", phase, cause),
    ]
    always = [("step", "step"), ("step", "exposed_comm"), *(("cause", word) for word in Cause.words())]
    found = {(kind, name, ""): Part(kind, name, "", 0, 0, 0) for kind, name in always}
    return list((found | {(one.kind, one.name, one.detail): one for one in parts if one.mean_us}).values())


def _kernels(job: Job, series: _Series) -> list[Part]:
    rows = kernel_cells(job)
    rows = rows[rows["class"] != "communication"]
    names = {
        "kernel": _spelled(rows["name"], without_serial),
        "operator": _spelled(rows["operator"], lambda name: without_serial(name) or NO_OPERATOR),
        "class": rows["class"].to_numpy(),
    }
    return [part for kind, name in names.items() for part in series.parts(kind, rows, "duration_ns", name)]


def _collectives(job: Job, series: _Series) -> list[Part]:
    # Neither the size nor the group's name is part of the label: both change with the world size.
    rows = collective_costs(job).assign(calls=1)
    kind, dimension = rows["kind"].to_numpy(), rows["dimension"].to_numpy()
    label, first = group(kind, dimension)
    name = strings([f"{a} ({b})" if b else a for a, b in zip(kind[first], dimension[first], strict=True)])[
        label
    ]
    phase = Phase.spell(rows["phase"].to_numpy())
    return [
        *series.parts("collective", rows, "time_ns", name, phase),
        *series.parts("collective_total", rows, "duration_ns", name, phase),
    ]


def _host(job: Job, series: _Series) -> list[Part]:
    rows = host_rows(job).drop(columns="calls")
    rows = rows[(rows["exposed_ns"] > 0) & (rows["owner"] != Owner.DATA_LOADER)]
    return [
        *series.parts(
            "host", rows, "exposed_ns", _spelled(rows["site"], lambda site: without_serial(str(site)))
        ),
        *series.parts("owner", rows, "exposed_ns", Owner.spell(rows["owner"].to_numpy())),
    ]
