"""The parts of a device's level that each change of the job would alter, found by moving blocks' lives."""

import numpy as np

from tracekit.model.allocations import Category, Parts
from tracekit.model.arrays import pick
from tracekit.model.columns import Array
from tracekit.model.terms import Phase
from tracekit.summary.memory.layers import Layers
from tracekit.summary.memory.lives import CATEGORIES, Lives

_STRETCHES = 24  # A change moves the peak to another part of the step, so each part keeps its own candidates.


def parts_of(lives: Lives, layers: Layers, used: Array, events: Array) -> Parts:
    """`used` is the level after each event, and `events` are those of the step that counts."""

    def owned(category: Category) -> Array:
        return np.asarray(lives.owner == CATEGORIES.index(category))

    updates = (lives.phase == Phase.OPTIMIZER) & lives.is_a(Category.TEMPORARIES)
    is_foreach = np.array(["_foreach_" in one.name for one in lives.flow.dataflow.operators])
    saved = lives.grows_with_batch & lives.is_a(Category.ACTIVATIONS)
    weights = lives.size[owned(Category.PARAMETERS)]
    levels = {
        "used": used,
        "activations": lives.level(saved),
        "other_of_batch": lives.level(lives.grows_with_batch & ~saved),
        "model": lives.level(owned(Category.PARAMETERS) | owned(Category.GRADIENTS)),
        "state": lives.level(owned(Category.OPTIMIZER_STATE) | (updates & lives.made_by(is_foreach))),
        "updates": lives.level(updates & ~lives.made_by(is_foreach)),
        "recomputing": _recomputing(lives, layers),
        "not_recomputing": _not_recomputing(lives, layers),
        "keeping_gathered": _keeping_gathered(lives),
        "updating_at_once": (lives.level(updates) > 0) * lives.level(owned(Category.GRADIENTS)),
        "gathering": _gathering(lives, layers, int(weights.sum()))
        - lives.level(owned(Category.COMMUNICATION)),
    }
    with_batch = levels["activations"] + levels["other_of_batch"]
    changed = ("recomputing", "not_recomputing", "keeping_gathered", "updating_at_once", "gathering")
    views = np.array([used, with_batch, used - with_batch, *(used + levels[name] for name in changed)])
    stretches = np.array_split(events, min(_STRETCHES, len(events)))
    moments = np.unique([stretch[views[:, stretch].argmax(axis=1)] for stretch in stretches])
    return Parts(
        **{name: level[moments] for name, level in levels.items()},
        layers=len(set(layers.layer[layers.backward_first >= 0].tolist())),
        largest_weight_share=float(weights.max(initial=0) / max(weights.sum(), 1)),
    )


def _recomputing(lives: Lives, layers: Layers) -> Array:
    """A checkpointed layer keeps its inputs. The rest goes with its forward, and is back for its backward."""
    forward_end = lives.first_event(layers.last + 1)
    backward_start, backward_end = map(lives.first_event, (layers.backward_first, layers.backward_last + 1))
    is_trained = layers.backward_first >= 0
    call = pick(layers.call_of, lives.operator)
    dropped = pick(is_trained, call, False) & lives.is_a(Category.ACTIVATIONS) & ~lives.among(layers.results)
    dropped &= lives.grows_with_batch  # Autocast keeps its copies of the weights.
    reader = np.array([layers.first_reader.get(storage, -1) for storage in lives.storage.tolist()], int)
    kept = pick(is_trained, reader, False) & lives.grows_with_batch
    again_until = np.minimum(lives.freed, pick(backward_end, call))
    return np.asarray(
        lives.level(dropped, pick(backward_start, call), again_until)
        - lives.level(dropped, made=pick(forward_end, call))
        + lives.level(kept, lives.freed, pick(backward_end, reader))
    )


def _not_recomputing(lives: Lives, layers: Layers) -> Array:
    """What backward computes again would be there since the forward pass."""
    flow = lives.flow
    again = lives.made_by(flow.recomputes) & lives.is_a(Category.ACTIVATIONS)
    # A reentrant checkpoint's node has no forward operator. All is there once the last layer has run.
    in_forward = layers.call_of >= 0 if len(layers) else ~flow.in_node
    latest = np.maximum.accumulate(np.where(in_forward, np.arange(len(in_forward)), 0))
    forward = pick(np.where(flow.forward >= 0, flow.forward, latest), lives.operator)
    return lives.level(again, lives.first_event(forward), lives.made)


def _keeping_gathered(lives: Lives) -> Array:
    """FSDP2's units stay whole until their last use in the step, and backward gathers nothing."""
    unpacked = np.flatnonzero(lives.in_span("FSDP::all_gather_copy_out"))
    step = lives.flow.step[lives.operator[unpacked]]
    until = lives.freed.copy()
    for span, number in set(zip(lives.span[unpacked], step.tolist(), strict=True)):
        own = unpacked[(lives.span[unpacked] == span) & (step == number)]
        starts = np.append(np.sort(lives.made[own]), 0)
        following = np.searchsorted(starts[:-1], lives.freed[own])
        until[own] = np.maximum(lives.freed[own], starts[following])
    spared = lives.in_span(r"FSDP::all_gather( |\Z)") & (lives.phase == Phase.BACKWARD)
    return np.asarray(lives.level(until > lives.freed, lives.freed, until) - lives.level(spared))


def _gathering(lives: Lives, layers: Layers, weight_bytes: int) -> Array:
    """What FSDP2 would hold beside the shards, with a unit for each layer and one for the rest."""
    flow = lives.flow
    weights, trained = layers.weight_bytes(flow.weights), layers.weight_bytes(set(flow.dataflow.trained))
    # Forward has a layer, and the buffer that it came in. Backward has it, the next one's buffer, its whole
    # gradients, and the last one's on their way out.
    level = lives.steps(lives.first_event(layers.first), lives.first_event(layers.last + 1), 2 * weights)
    has_backward = layers.backward_first >= 0
    start, end = map(lives.first_event, (layers.backward_first, layers.backward_last + 1))
    level += lives.steps(start[has_backward], end[has_backward], 2 * (weights + trained)[has_backward])
    in_node = flow.in_node[lives.event_operator]
    level = np.where(in_node & (level == 0), weights.max(initial=0), level)
    # The rest of the model is whole in both passes, and its gradients until backward ends.
    level += np.where(
        flow.follows_backward[lives.event_operator], 0, max(weight_bytes - layers.all_weight_bytes, 0)
    )
    outside = pick(layers.call_of, pick(flow.forward, lives.operator)) < 0
    whole = lives.among(flow.accumulated) & outside & (lives.phase == Phase.BACKWARD)
    pass_ends = np.append(np.flatnonzero(~in_node), lives.events)
    return np.asarray(level + lives.level(whole, freed=pass_ends[np.searchsorted(pass_ends, lives.made)]))
