"""Each device's memory in the inspected steps."""

import re
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tracekit.model.allocations import Allocations, Limits, Origin, Source
from tracekit.model.columns import Array
from tracekit.model.dataflow import GLOO_THREAD, Block, Dataflow, Effect
from tracekit.model.sites import NO_SITE
from tracekit.model.terms import Phase
from tracekit.summary.allocations import DeviceMemory, device_memory
from tracekit.summary.memory.layers import Layers
from tracekit.summary.memory.lives import CATEGORIES, Flow, Lives
from tracekit.summary.memory.parts import parts_of
from tracekit.text import printable

_PARTS = 150  # of the chart over time. Every rank's summary holds it, so it is coarse.
# The first step lacks what is left of the one before it, so it counts only if it is clearly the fuller.
_CLEARLY_FULLER = 1.02
_UNSEEN = Origin(operator="(held outside Python, such as cuBLAS's workspace)")
_WRAPPER = re.compile(r"^((DistributedDataParallel|DeepSpeedEngine)\.module|OptimizedModule\._orig_mod)\b")
_WRAPPED = re.compile(r"\.(_orig_mod|_\w+_wrapped_module)\b")
_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")
# The execution trace has the names of C++.
_TYPES = {
    "float": "float32",
    "double": "float64",
    "c10::Half": "float16",
    "long int": "int64",
    "long": "int64",
    "int": "int32",
    "short int": "int16",
    "signed char": "int8",
    "unsigned char": "uint8",
}


def inspected_memory(dataflow: Dataflow) -> list[DeviceMemory]:
    if not dataflow.memory:
        return []
    flow = Flow(dataflow)
    layers, found = Layers(flow), []
    for memory in dataflow.memory:
        lives = Lives(flow, memory)
        used, events = _level_and_step(lives)
        summary = device_memory(_allocations(lives, used, events), _PARTS)
        # A CUDA graph's tensors lie in its own pool, and are never allocated again.
        replays_graph = memory.device != "cpu" and any(
            one.effect == Effect.UNSEEN for one in dataflow.operators
        )
        found.append(
            summary if replays_graph else replace(summary, parts=parts_of(lives, layers, used, events))
        )
    return found


def inspected_allocations(dataflow: Dataflow, device: str) -> Allocations:
    flow = Flow(dataflow)
    lives = Lives(flow, next(one for one in dataflow.memory if one.device == device))
    return _allocations(lives, *_level_and_step(lives))


def _level_and_step(lives: Lives) -> tuple[Array, Array]:
    """The level after each event, and the events of the step that counts."""
    used = np.array(lives.memory.used_bytes or lives.level(np.ones(len(lives.size), bool)), np.int64)
    step = lives.flow.step[lives.event_operator]
    first, last = (np.flatnonzero(step == number) for number in step[[0, -1]])
    return used, first if used[first].max() > _CLEARLY_FULLER * used[last].max() else last


def _allocations(lives: Lives, used: Array, events: Array) -> Allocations:
    memory, dataflow = lives.memory, lives.flow.dataflow
    model = next((kind for path, kind in dataflow.modules if _WRAPPER.fullmatch(path)), "model")
    numbers: dict[Origin, int] = {}
    origin = np.array(
        [
            numbers.setdefault(_origin(lives, at, one, int(events[0]), model), len(numbers))
            for at, one in enumerate(memory.blocks)
        ]
    )
    # Each block has a row for its allocation, and perhaps one for its release, which is first in its event.
    block = np.concatenate([np.flatnonzero(lives.freed < lives.events), np.arange(len(origin))])
    is_release = np.arange(len(block)) < len(block) - len(origin)
    event = np.where(is_release, lives.freed[block], lives.made[block])
    order = np.argsort(event, kind="stable")
    block, is_release, event = block[order], is_release[order], event[order]
    at, time_ns = event.clip(0), np.array(memory.time_ns, float)
    return Allocations(
        device=memory.device,
        time_ns=time_ns[at] - time_ns[events[0]],
        address=block,
        change_bytes=np.where(is_release, -1, 1) * lives.size[block],
        reserved_change_bytes=np.diff(np.array(memory.reserved_bytes)[at], prepend=0)
        if memory.reserved_bytes
        else 0 * at,
        origin=origin[block],
        origins=list(numbers),
        source=Source.INSPECTED,
        chosen=np.flatnonzero((event >= events[0]) & (event <= events[-1])),
        counted_bytes=used[at] if memory.used_bytes else None,
        rest=_UNSEEN,
        step=dataflow.first_step + lives.flow.step[lives.event_operator[at]],
        limits=Limits(
            *(count or np.nan for count in (memory.capacity_bytes, memory.usable_bytes, memory.highest_bytes))
        ),
    )


def _origin(lives: Lives, at: int, block: Block, first_event: int, model: str) -> Origin:
    dataflow, category = lives.flow.dataflow, CATEGORIES[lives.category[at]]
    module, shape, dtype, name, line, phase = block.module, block.shape, block.dtype, "", NO_SITE, ""
    if block.tensor >= 0 and not block.dtype:
        tensor = dataflow.tensors[block.tensor]
        shape, dtype = tensor.shape, _TYPES.get(tensor.dtype) or tensor.dtype.removeprefix("c10::").lower()
    if block.made >= 0:
        maker, is_again = dataflow.operators[lives.operator[at]], lives.flow.recomputes[lives.operator[at]]
        place = lives.flow.place_of(int(lives.operator[at]))
        line = dataflow.site(place.stack[-1]) if place.stack else NO_SITE
        span, _, unit = block.span.removesuffix(")").partition(" (")
        if span.startswith(("FSDP", "FullySharded", GLOO_THREAD)) and not block.owner:
            name, module = span, unit
        else:
            name = maker.node if maker.node and not is_again else maker.name if block.tensor >= 0 else ""
            module = module or (
                next(filter(None, dataflow.modules[place.module]), "") if place.module >= 0 else ""
            )
        phase = Phase(lives.phase[at]).word if block.made >= first_event else "previous step"
    return Origin(
        category,
        line,
        operator=printable(name),
        module=_shown(module, model),
        shape=" x ".join(map(str, shape)),
        dtype=printable(dtype),
        phase=phase,
    )


@lru_cache(maxsize=2**14)
def _shown(module: str, model: str) -> str:
    """Without the wrappers around the model, and with `*` for each layer's number."""
    return printable(_NUMBER.sub("*", _WRAPPED.sub("", _WRAPPER.sub(lambda _: model, module))))
