"""Runs the graph again, with some times scaled, some waits taken out, or in another configuration."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tracekit.job.counted_steps import job_steps, spoiled_steps
from tracekit.job.job import Job
from tracekit.model.arrays import codes_of, marked, pick
from tracekit.model.columns import Array
from tracekit.replay.graph import UNREACHED, Graph
from tracekit.replay.rewrites.configuration import Configuration, Notes, Outlook
from tracekit.replay.rewrites.rewrite import loosened, reprices_collectives, rewrite
from tracekit.replay.solver import reweighed


@dataclass(frozen=True)
class Edit:
    factor: Array  # for each label
    no_syncs: bool = False
    configuration: Configuration = field(default_factory=Configuration)

    def __mul__(self, other: "Edit") -> "Edit":
        return Edit(
            factor=self.factor * other.factor,
            no_syncs=self.no_syncs or other.no_syncs,
            configuration=self.configuration | other.configuration,
        )


@dataclass
class Outcome:
    graph: Graph  # the recorded one, unless the configuration changed
    factor: Array  # of each label, for that graph's parts
    weight: Array  # of each edge
    time: Array  # of each node
    step_ns: float  # the mean counted step
    slowest_ns: float  # that of the rank for which it is longest
    notes: Notes


class Replay:
    def __init__(self, job: Job, graph: Graph) -> None:
        self.job, self.graph, self.labels = job, graph, graph.labels

    @cached_property
    def label_rank(self) -> Array:
        return np.asarray(self.job.rank[self.graph.label_file])

    @cached_property
    def _editable(self) -> Array:
        """For each label, whether it lies in a step whose records are sound on all ranks.

        In other steps the ranks are not tied together. A change would move some of them and not the others,
        and the step after would pay for that.
        """
        return pick(~spoiled_steps(self.job), self.labels.step, False)

    @cached_property
    def _unchanged_lengths(self) -> Array:
        return self._step_lengths(self.graph.solve())

    @cached_property
    def baseline_ns(self) -> float:
        return self._mean(self._unchanged_lengths)

    @cached_property
    def slowest_baseline_ns(self) -> float:
        return self._slowest(self._unchanged_lengths)

    def scaled(self, labels: Array, factor: float | Array) -> Edit:
        """The edit that multiplies the time of the labels in a mask."""
        return Edit(np.where(labels, factor, 1.0))

    def scaled_transfers(self, factor: Array) -> Edit:
        """The edit that multiplies each collective's transfer time, given for each row of `waits(job)`."""
        result = np.ones(len(self.labels))
        result[self.graph.collective_label] = factor
        return Edit(result)

    def run(self, edit: Edit | None = None, outlook: Outlook = Outlook.LIKELY) -> Outcome:
        factor = np.ones(len(self.labels)) if edit is None else np.where(self._editable, edit.factor, 1.0)
        if edit is not None and edit.configuration.settings():
            return self._run_rewritten(replace(edit, factor=factor), outlook)
        weight = self.graph.weight if edit is None else self._weights(factor, edit.no_syncs)
        time = self.graph.solve(weight)
        lengths = self._step_lengths(time)
        step_ns, slowest_ns = self._mean(lengths), self._slowest(lengths)
        if (factor <= 1).all():
            # A speed-up makes nothing end later. But it can move the start of the counted steps by more than
            # their end, if it shortens a step before them that does not count. That is no real cost.
            step_ns = min(step_ns, self.baseline_ns)
            slowest_ns = min(slowest_ns, self.slowest_baseline_ns)
        return Outcome(self.graph, factor, weight, time, step_ns, slowest_ns, Notes())

    def _run_rewritten(self, edit: Edit, outlook: Outlook) -> Outcome:
        wanted = edit.configuration
        draft = rewrite(
            self.job, self.graph, wanted, factor=edit.factor, no_syncs=edit.no_syncs, outlook=outlook
        )
        graph = draft.finished()
        time = graph.solve()
        # Loosening the graph is no change to the job, so a change is measured from the loosened one.
        before = self._loosened_lengths if reprices_collectives(wanted) else self._unchanged_lengths
        change = self._step_lengths(time) - before
        if draft.pacing_steps is not None:
            change[:] = self._mean(change, among=marked(draft.pacing_steps, len(change)))
        lengths = self._unchanged_lengths + change
        return Outcome(
            graph=graph,
            factor=np.ones(len(self.labels)),
            weight=graph.weight,
            time=time,
            step_ns=self._mean(lengths),
            slowest_ns=self._slowest(lengths),
            notes=draft.notes,
        )

    @cached_property
    def _loosened_lengths(self) -> Array:
        return self._step_lengths(loosened(self.job, self.graph).finished().solve())

    def _weights(self, factor: Array, no_syncs: bool) -> Array:
        graph = self.graph
        weight = reweighed(graph.weight, graph.parts, factor)
        if no_syncs:
            weight[graph.edges.sync] = UNREACHED // 2
        return weight

    def _step_lengths(self, time: Array) -> Array:
        return np.asarray(time[self.graph.step_start + 1] - time[self.graph.step_start])

    def _mean(self, lengths: Array, among: Array | bool = True) -> float:
        weight = job_steps(self.job)["weight"].to_numpy() * among
        return float(lengths @ weight / weight.sum())

    def _slowest(self, lengths: Array) -> float:
        steps = job_steps(self.job)
        return float(
            np.bincount(codes_of(steps["rank"].to_numpy()), lengths * steps["weight"].to_numpy()).max()
        )
