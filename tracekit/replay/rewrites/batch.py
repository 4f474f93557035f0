"""`--batch-scale`: how long work takes, and how much is sent, at another size of microbatch."""

from dataclasses import replace

import numpy as np

from tracekit.model.arrays import marked
from tracekit.model.columns import Array
from tracekit.model.terms import Cause, Mode, Phase
from tracekit.model.vocabulary import comm_calls, spans
from tracekit.replay.rewrites.data_parallel import data_parallel
from tracekit.replay.rewrites.draft import Draft

# At the gloomy end, half a microbatch takes 0.5 ** 0.85 = 55% of the time: smaller kernels fill a GPU less.
_POOR_SCALING = 0.85
# What work takes even for an empty microbatch, as the shortest kernels and operators of real traces show.
_SHORTEST_KERNEL_NS = 2_000
_SHORTEST_OPERATOR_NS = 50_000


def rescale(draft: Draft, ratio: float) -> None:
    labels, notes = draft.labels, draft.notes
    grows = (grows_with_the_microbatch(draft) | (labels.cause == Cause.DATA_LOADING)) & (labels.step >= 0)
    in_a_pass = draft.rows["phase"].isin((Phase.FORWARD, Phase.BACKWARD)).to_numpy()
    resize(draft, ratio, grows[draft.parts.label], in_a_pass)
    notes.demand = replace(notes.demand, batch_scale=ratio)
    notes.assumptions.append(
        f"Each microbatch has {ratio:g} times as many samples, of the same length, and there are as many "
        "microbatches as now. Forward, backward and the wait for data grow in proportion; launches, the "
        "optimizer and the reduction of gradients do not."
    )
    notes.assumptions.append("Tensors that are made once, such as a pipeline's buffers, keep their size.")


def grows_with_the_microbatch(draft: Draft) -> Array:
    """The labels of compute and copies, but for those that go by the size of the parameters."""

    def handles_parameters(name: str) -> bool:
        tests = (spans.accumulates_gradient, comm_calls.REDUCING.match, comm_calls.GATHERING.match)
        return any(test(name) for test in tests)

    labels = draft.labels
    works = np.isin(labels.cause, (Cause.COMPUTE, Cause.MEMORY))
    in_passes = np.isin(labels.phase, (Phase.FORWARD, Phase.BACKWARD))
    return np.asarray(works & in_passes & ~draft.graph.labels_inside(handles_parameters))


def resize(draft: Draft, size_ratio: float, growing_parts: Array, in_a_pass: Array) -> None:
    """Gives the work, and the bytes of every activation, the new size. `in_a_pass` is by collective."""
    poorly = size_ratio**_POOR_SCALING
    work_ratio = draft.outlook.pick(min(size_ratio, poorly), size_ratio, max(size_ratio, poorly))
    costs = draft.costs
    of_activations = in_a_pass & ~marked(data_parallel(draft.job).rows, len(draft.rows))
    of_activations |= draft.rows["direct"].to_numpy()
    for_bytes_ns = costs.wire_bytes * costs.ns_per_byte
    for_bytes_ns = np.where(np.isnan(for_bytes_ns), draft.transfer_ns - costs.latency_ns, for_bytes_ns)
    bytes_share = np.clip(for_bytes_ns / np.maximum(draft.transfer_ns, 1), 0, 1)
    label_factor = np.ones(len(draft.labels))
    label_factor[draft.graph.collective_label] = 1 + of_activations * bytes_share * (size_ratio - 1)

    shortest_ns = _SHORTEST_OPERATOR_NS if draft.job.mode == Mode.CPU else _SHORTEST_KERNEL_NS
    growing_share = np.maximum(1 - shortest_ns / np.maximum(draft.parts.time_ns, 1), 0)
    work_factor = 1 + growing_share * (work_ratio - 1)
    draft.scale(np.where(growing_parts, work_factor, label_factor[draft.parts.label]))
