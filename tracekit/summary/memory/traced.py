"""Each device's memory from the allocations in a trace, as `profile_memory=True` records them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.allocations import Allocations, Category, Limits, Origin, Source
from tracekit.model.arguments import number_in
from tracekit.model.arrays import group, max_by, pick
from tracekit.model.columns import Array
from tracekit.model.terms import Mode, Phase
from tracekit.model.trace import GpuProperty, MemoryEvents
from tracekit.summary.allocations import DeviceMemory, device_memory
from tracekit.summary.attribution import Attribution

_EARLIER = Origin(operator="(before the recording)")
_NO_ADDRESSES = Origin(operator="(the trace has no addresses)")
_BY_PHASE = {
    Phase.FORWARD: Category.ACTIVATIONS,
    Phase.BACKWARD: Category.BACKWARD,
    Phase.OPTIMIZER: Category.TEMPORARIES,
}


def traced_memory(activity: Activity, steps: tuple[int, ...] | None) -> list[DeviceMemory]:
    """In the steps with these numbers, or in the whole trace."""
    found = []
    for events in traced_allocations(activity):
        assert events.step is not None
        chosen = np.arange(len(events.step)) if steps is None else np.flatnonzero(np.isin(events.step, steps))
        found += [device_memory(replace(events, chosen=chosen))] if len(chosen) else []
    return found


def traced_allocations(activity: Activity) -> Iterator[Allocations]:
    attribution = Attribution(activity)
    capacities = {
        f"gpu{one.get('id')}": number_in(GpuProperty.MEMORY_BYTES)(one) for one in activity.trace.info.devices
    }
    for device, events in _by_device(activity):
        origin, origins = _origins(attribution, events)
        has_addresses = bool((events.address != -1).all())
        yield Allocations(
            device=device,
            time_ns=events.time,
            address=events.address,
            change_bytes=events.bytes * has_addresses,
            reserved_change_bytes=np.diff(events.reserved.clip(0), prepend=0),
            origin=origin,
            origins=origins,
            source=Source.TRACE,
            absolute=_is_absolute(device, events),
            counted_bytes=_level(events),
            rest=_EARLIER if has_addresses else _NO_ADDRESSES,
            step=_step_numbers(activity, events),
            limits=Limits(capacities.get(device, np.nan)),
        )


def step_peak_bytes(activity: Activity) -> dict[int, int]:
    """The most in use on any device, by the trace's own step number; -1 is outside all steps.

    On a GPU, only absolute levels count. On a CPU, levels start at zero with the recording.
    """
    peaks: dict[int, int] = {}
    for device, events in _by_device(activity):
        if _is_absolute(device, events) or activity.mode == Mode.CPU:
            step_number = _step_numbers(activity, events)
            codes, first = group(step_number)
            highest = max_by(codes, _level(events), len(first), 0)
            for step, peak in zip(step_number[first].tolist(), highest.tolist(), strict=True):
                peaks[step] = max(peaks.get(step, 0), peak)
    return peaks


def _by_device(activity: Activity) -> Iterator[tuple[str, MemoryEvents]]:
    every = activity.trace.memory
    codes, first = group(every.device_type, every.device)
    for code, row in enumerate(first.tolist()):
        yield f"gpu{every.device[row]}" if every.device_type[row] > 0 else "cpu", every.take(codes == code)


def _level(events: MemoryEvents) -> Array:
    """Old files lack the allocator's own count."""
    return events.allocated if (events.allocated >= 0).all() else np.cumsum(events.bytes)


def _is_absolute(device: str, events: MemoryEvents) -> bool:
    return device != "cpu" and bool((events.allocated >= 0).all())


def _step_numbers(activity: Activity, events: MemoryEvents) -> Array:
    return pick(activity.markers.number, activity.markers.index_at(events.time))


def _origins(attribution: Attribution, events: MemoryEvents) -> tuple[Array, list[Origin]]:
    """By the outermost operator, the phase, the line and the module in which each event happened."""
    calls, activity = attribution.calls, attribution.activity
    outermost = np.flatnonzero(attribution.operator == np.arange(len(attribution.operator)))
    span = attribution.open_at(
        start=calls.start[outermost],
        end=calls.end[outermost] + 1,
        thread=attribution.thread[outermost],
        at=events.time,
        at_thread=events.thread,
    )
    call, code = pick(outermost, span), activity.user_code
    phase, stack = activity.thread.phase[activity.thread.index_at(events.time)], code.stack_at(events.time)
    line, module = pick(code.line, stack), pick(code.module, stack)
    number, first = group(pick(calls.name, call), phase, line, module)
    rows = zip(
        map(Phase, phase[first].tolist()),
        code.site_of(line[first]),
        attribution.operator_names(call[first]),
        code.site_of(module[first]),
        strict=True,
    )
    return number, [
        Origin(_BY_PHASE.get(during, Category.OTHER), site, operator, within.name, phase=during.word)
        for during, site, operator, within in rows
    ]
