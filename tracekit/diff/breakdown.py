"""A run reduced to what a comparison needs. The JSON report holds it, so a saved report serves as well."""

from collections.abc import Collection
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd

from tracekit.diff.blind_spots import blind_spots
from tracekit.diff.counts import counts_of
from tracekit.job.account.cpu_use import cpu_use, time_off_core
from tracekit.job.account.dispatch import host_rows
from tracekit.job.account.ledger import cause_times_by_phase
from tracekit.job.account.needless import needless_ns
from tracekit.job.comm.collective_costs import collective_costs
from tracekit.job.counted_steps import job_steps, only_warm_up, per_step
from tracekit.job.job import Job
from tracekit.job.peers.left_out import not_compared, stall_us_by_cause
from tracekit.job.soundness import cannot_tell, sound_choice, sound_part
from tracekit.loaded import Loaded, job_of
from tracekit.model.arrays import group, pick
from tracekit.model.columns import Array
from tracekit.model.step_bounds import WHOLE_TRACE
from tracekit.model.terms import COMM_CAUSES, Cause, Owner, Phase
from tracekit.model.vocabulary.kernel_names import without_serial
from tracekit.summary.attribution import NO_OPERATOR
from tracekit.tables.device.kernels import counted_runs, kernels_by_step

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
    peak_memory_bytes: Amount | None = None  # the highest of any rank; None if it was not recorded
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
        peak_memory_bytes=_peak_memory_bytes(job_of(run), job.shown_ranks),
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
    rows = time_off_core(job) if measured else host_rows(job).query(f"owner == {Owner.DESCHEDULED:d}")
    by_rank = per_step(job, job.shown(rows), ["rank"], ["lost_ns" if measured else "host_ns"])
    return round(float(by_rank.iloc[:, 1].sum()) / len(job.shown_ranks) / 1000, _DECIMALS)


def _peak_memory_bytes(job: Job, needed_ranks: Collection[int]) -> float | None:
    """In the chosen steps of the chosen ranks. None if a needed rank recorded no allocations in them."""
    peaks: dict[int, int] = {}  # by rank
    for file in (job.files[index] for index in job.shown_files):
        for step, peak in file.summary.step_peak_bytes.items():
            if job.chosen_steps is None or step - file.numbers_ahead in job.chosen_steps:
                peaks[file.rank] = max(peaks.get(file.rank, 0), peak)
    return float(max(peaks.values())) if set(needed_ranks) <= set(peaks) else None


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
        self,
        kind: str,
        labels: pd.DataFrame,
        label: Array,
        step_index: Array,
        ns: Array,
        calls: Array | None = None,
    ) -> list[Part]:
        """Sums rows, each with its row in `labels` (a name and a detail; -1 for none), by label.

        Each row stands for one call, unless `calls` counts them.
        """
        part_of_label, first = group(labels.iloc[:, 0].to_numpy(object), labels.iloc[:, 1].to_numpy(object))
        keep = (pick(self._sample, step_index) >= 0) & (label >= 0)
        part, step_index, us = part_of_label[label[keep]], step_index[keep], ns[keep] / 1000
        weight, count = self._weight[step_index], len(first)

        cell = part * self.steps + self._sample[step_index]
        sums = np.bincount(cell, weights=us, minlength=count * self.steps)
        samples = sums.reshape(count, self.steps) / self._ranks_in_sample
        deviation = samples.std(axis=1, ddof=min(self.steps - 1, 1))
        mean = np.bincount(part, weights=us * weight, minlength=count)
        mean_calls = np.bincount(
            part, weights=weight if calls is None else weight * calls[keep], minlength=count
        )

        words = labels.iloc[first].to_numpy().tolist()
        numbers = np.stack([mean, deviation, mean_calls], axis=1).round(_DECIMALS).tolist()
        parts = [Part(kind, *names, *amounts) for names, amounts in zip(words, numbers, strict=True)]
        return [one for one in parts if one.calls]


def _ledger(job: Job, series: _Series) -> list[Part]:
    times = cause_times_by_phase(job)
    # A cell is one phase and cause. `step_index` and `cell` say where each of the flattened times belongs.
    cells = len(Phase) * len(Cause)
    step_index, cell = np.divmod(np.arange(times.size), cells)
    phase, cause = np.divmod(np.arange(cells), len(Cause))
    phases, causes = Phase.spell(phase), Cause.spell(cause)
    everything = np.ones(cells, bool)
    ways = [  # the kind of part, each cell's name and detail, and the cells that it takes in
        ("step", np.full(cells, "step"), "", everything),
        ("step", np.full(cells, "exposed_comm"), "", np.isin(cause, COMM_CAUSES)),
        ("cause", causes, "", everything),
        ("phase", phases, "", everything),
        ("phase_cause", phases, causes, everything),
    ]
    parts = []
    for kind, name, detail, wanted in ways:
        labels = pd.DataFrame({"name": name, "detail": detail})
        found = series.parts(kind, labels, np.where(wanted[cell], cell, -1), step_index, times.ravel())
        parts += [part for part in found if part.mean_us or kind in ("step", "cause")]
    return [msgspec.structs.replace(part, calls=0) for part in parts]


def _kernels(job: Job, series: _Series) -> list[Part]:
    by_step, keys = kernels_by_step(job), counted_runs(job)[1]
    used, kernel = np.unique(by_step["kernel"].to_numpy(), return_inverse=True)
    keys = keys.iloc[used]
    kernel = np.where((keys["class"] != "communication").to_numpy()[kernel], kernel, -1)
    ways = {
        "kernel": [without_serial(name) for name in keys["name"]],
        "operator": [without_serial(name) or NO_OPERATOR for name in keys["operator"]],
        "class": keys["class"].tolist(),
    }
    step_index, ns, calls = (by_step[name].to_numpy() for name in ("step_index", "duration_ns", "calls"))
    return [
        part
        for kind, names in ways.items()
        for part in series.parts(
            kind, pd.DataFrame({"name": names, "detail": ""}), kernel, step_index, ns, calls
        )
    ]


def _collectives(job: Job, series: _Series) -> list[Part]:
    # Neither the size nor the group's name is part of the label: both change with the world size.
    rows = collective_costs(job)
    kind, dimension, phase = (rows[name].to_numpy() for name in ("kind", "dimension", "phase"))
    label, first = group(kind, dimension, phase)
    names = [f"{a} ({b})" if b else a for a, b in zip(kind[first], dimension[first], strict=True)]
    labels = pd.DataFrame({"name": names, "detail": Phase.spell(phase[first])})
    return [
        part
        for kind, column in (("collective", "exposed_ns"), ("collective_total", "duration_ns"))
        for part in series.parts(kind, labels, label, rows["step_index"].to_numpy(), rows[column].to_numpy())
    ]


def _host(job: Job, series: _Series) -> list[Part]:
    rows = host_rows(job)
    rows = rows[(rows["exposed_ns"] > 0) & (rows["owner"] != Owner.DATA_LOADER)]
    site, owner, step_index, ns = (
        rows[name].to_numpy() for name in ("site", "owner", "step_index", "exposed_ns")
    )
    label, first = group(site)
    sites = pd.DataFrame({"name": [without_serial(str(one)) for one in site[first]], "detail": ""})
    parts = series.parts("host", sites, label, step_index, ns)
    parts += series.parts("owner", pd.DataFrame({"name": Owner.words(), "detail": ""}), owner, step_index, ns)
    return [msgspec.structs.replace(part, calls=0) for part in parts]
