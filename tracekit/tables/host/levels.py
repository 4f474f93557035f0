"""One file's queue depth and copy bandwidth at each point in time."""

import numpy as np

from tracekit.model import work
from tracekit.model.activity import Activity
from tracekit.model.arguments import number_in
from tracekit.model.arrays import per_name
from tracekit.model.columns import Array, Columns
from tracekit.model.terms import Mode
from tracekit.model.trace import Argument, DeviceCategory, Trace
from tracekit.model.vocabulary.kernel_names import copy_direction

_DECIMALS = 6  # adding rates and taking them away leaves rounding errors below this


class Level(Columns):
    """A value that holds from each time until the next, and is 0 before the first."""

    time: Array
    value: Array


def queue_level(activity: Activity) -> Level:
    own = activity.work
    if activity.mode != Mode.GPU or not (own.call >= 0).any():
        return Level(np.zeros(0, np.int64), np.zeros(0, np.int64))
    time = np.unique(np.concatenate([[0], own.launch[own.call >= 0], own.end]))
    return Level(time, work.queue_depth(own, time))


def copy_levels(trace: Trace) -> dict[str, Level]:
    """For each direction, the bandwidth of the copies under way, in 1e9 bytes a second."""
    device = trace.device
    copies = device.take((device.category == DeviceCategory.MEMCPY) & (device.end > device.start))
    bytes_of_args = np.nan_to_num(list(map(number_in(Argument.BYTES), trace.args)))
    copies = copies.take(bytes_of_args[copies.args] > 0)
    direction = per_name(trace.names, copies.name, copy_direction)
    result = {}
    for name in sorted(set(direction)):
        own = copies.take(direction == name)
        rate = bytes_of_args[own.args] / (own.end - own.start)
        # Each copy adds its rate as it starts, and takes it away as it ends.
        time, time_index = np.unique(np.append(own.start, own.end), return_inverse=True)
        level = np.cumsum(np.bincount(time_index, np.append(rate, -rate)))
        result[name] = Level(time, np.abs(level.round(_DECIMALS)))
    return result
