"""A part of the account that the step might do without, and the figures that a finding quotes of it."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from tracekit.findings.claims import removed
from tracekit.findings.noise import exceeds_noise
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import if_only_once
from tracekit.job.account.user_lines import LineTime, costliest_lines
from tracekit.job.comparison import is_near_worst
from tracekit.job.counted_steps import counted_step_count, job_steps, means_by_rank
from tracekit.job.job import Job
from tracekit.model.columns import Array
from tracekit.text import duration, plural, rank_list

_WORTH_A_MENTION = 0.01  # of the time that a finding names


class Candidate:
    """Its times are per counted step, and leave out the profiler's own cost.

    `amount` is what is measured: `time_ns` for the part of the step, or `host_ns` or `work_ns` to include
    what is hidden. A time that the account does not single out, such as the wait for the GIL, comes as other
    rows with a `step_index`, a `rank` and a `line`. Its finding then says which cells it claims.
    """

    def __init__(self, job: Job, cells: pd.DataFrame, amount: str = "time_ns") -> None:
        self.job, self.cells, self.amount = job, cells, amount
        means = means_by_rank(job, cells, [name for name in (amount, "profiler_ns") if name in cells])
        profiler_ns = means.get("profiler_ns", np.zeros(len(job.ranks)))
        # All of that cost is taken off, since what the device hid of it still used up the host's lead.
        own_ns = np.maximum(means[amount] - profiler_ns, 0)
        listed = _worst_first(own_ns)
        self.by_rank = pd.Series(own_ns, job.ranks)
        self.ranks = [job.ranks[place] for place in listed]
        self.time_ns, self.worst_ns = float(own_ns[listed].mean()), float(own_ns.max())
        self._profiler_ns: Array = profiler_ns[listed]

    @property
    def exceeds_noise(self) -> bool:
        return exceeds_noise(self.job, self.worst_ns + self._profiler_ns[0], self._profiler_ns[0])

    @cached_property
    def sites(self) -> tuple[LineTime, ...]:
        return costliest_lines(self.job, self.cells[self.cells["rank"].isin(self.ranks)], self.amount)

    @cached_property
    def by_step(self) -> "pd.Series[float]":
        """The amount in each counted step index that has any."""
        by_step = pd.Series(self.job.by_step(self.cells, self.amount))
        return by_step[(by_step > 0) & job_steps(self.job)["counted"]]

    @property
    def in_steps(self) -> str:
        """`2 of 3 steps`: those in which any rank has some of it."""
        with_some = job_steps(self.job)["key"][self.by_step.index].nunique()
        return f"{with_some} of {plural(counted_step_count(self.job), 'step')}"

    @property
    def where(self) -> str:
        """` on rank 2`, for a title; '' if all ranks have it."""
        return "" if len(self.ranks) == len(self.job.ranks) else f" on {rank_list(self.ranks)}"

    @property
    def if_only_once(self) -> str:
        return if_only_once(self.job, self.by_step.index.to_numpy())

    def mean(self, amount: str) -> float:
        """Another amount of the cells, per step, on the ranks that are listed."""
        by_rank = pd.Series(means_by_rank(self.job, self.cells, [amount])[amount], self.job.ranks)
        return float(by_rank[self.ranks].mean())

    @property
    def profiler_note(self) -> str:
        """Says what was left out of the times; '' where that is too little to notice."""
        profiler_ns = self._profiler_ns.mean()
        if profiler_ns < _WORTH_A_MENTION * self.time_ns:
            return ""
        is_measured = all(file.summary.profiler_cost.measured for file in self.job.files)
        how = "measured" if is_measured else "estimated"
        return f"The profiler's own cost ({how} at {duration(profiler_ns / 1000)} per step) is left out."

    def named(self, kind: str, **fields: Any) -> Suspect:
        """A suspect that claims these cells, and whose repair removes its claim, unless `fields` differ."""
        claim = fields.get("claim", self.cells)
        measured: dict[str, Any] = {
            "ranks": self.ranks,
            "sites": () if "sites" in fields else self.sites,
            "named_ns": self.time_ns,
            "bound_ns": self.worst_ns,
            "claim": claim,
            "repair": partial(removed, claim=claim),
            "removes_named": not fields.keys() & {"repair", "named_ns"},
            "why_more": "all ranks wait for the one where it takes longest",
        }
        return Suspect(kind=kind, **(measured | fields))


def worst_first(by_rank: "pd.Series[float]") -> list[int]:
    """The ranks that have a fair part of the largest value."""
    return [int(rank) for rank in by_rank.index[_worst_first(by_rank.to_numpy())]]


def _worst_first(ns: Array) -> Array:
    order = np.argsort(-ns, kind="stable")
    return np.asarray(order[is_near_worst(ns[order], np.nanmax(ns, initial=0))])
