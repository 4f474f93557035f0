"""When the host did what a process does only once: loading kernels, and capturing CUDA graphs."""

from dataclasses import dataclass

import numpy as np

from tracekit.model.arrays import count_before, first_rows, latest_so_far, name_passes
from tracekit.model.calls import Calls
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals, union
from tracekit.model.trace import DeviceCategory, HostCategory, Trace
from tracekit.model.vocabulary.roles import Api
from tracekit.model.vocabulary.warm_up import builds_graph, loads_code

# A part of a trace in which this share goes to warm-up could show a finding that a steady step does not.
MATERIAL_SHARE = 0.03
# A launch on an idle GPU takes some tens of microseconds, unless its kernel has to be loaded first.
_LOADING_LAUNCH_NS = 1_000_000


@dataclass(frozen=True)
class WarmUp:
    loading: Intervals
    capturing: Intervals

    @property
    def either(self) -> Intervals:
        return union(
            np.append(self.loading.start, self.capturing.start),
            np.append(self.loading.end, self.capturing.end),
        )


def find_warm_up(trace: Trace, calls: Calls, launches: Array) -> WarmUp:
    """`launches` holds, for each device event, the row of `trace.host` that launched it, or -1."""
    host = trace.host
    below_torch = np.flatnonzero(host.category >= HostCategory.RUNTIME)
    loads = below_torch[name_passes(trace.names, host.name[below_torch], loads_code)]
    loads = np.append(loads, _slow_first_launches(trace, launches))
    builds = below_torch[name_passes(trace.names, host.name[below_torch], builds_graph)]

    begins = np.sort(calls.start[calls.api == Api.BEGIN_CAPTURE])
    ends = calls.end[calls.api == Api.END_CAPTURE]
    capture_starts = np.append(0, begins)[count_before(begins, ends)]  # one may precede the recording
    return WarmUp(
        loading=union(host.start[loads], host.end[loads]),
        capturing=union(np.append(capture_starts, host.start[builds]), np.append(ends, host.end[builds])),
    )


def _slow_first_launches(trace: Trace, launches: Array) -> Array:
    """Where the profiler notes no loading, it shows as a kernel's first launch being slow on an idle GPU."""
    host, device = trace.host, trace.device
    first = first_rows(device.name)
    first = first[(launches[first] >= 0) & (device.category[first] == DeviceCategory.KERNEL)]
    call = launches[first]
    idle_since = np.maximum(host.start[call], latest_so_far(device.end)[first])
    idle_in_call_ns = np.minimum(host.end[call], device.start[first]) - idle_since
    return np.asarray(call[idle_in_call_ns > _LOADING_LAUNCH_NS])
