"""Matrix kernels that leave a GPU's tensor cores idle or starved, and transposes around convolutions."""

from typing import Any

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arguments import per_args
from tracekit.model.arrays import pick, strings
from tracekit.model.columns import Array
from tracekit.model.nesting import enclosing
from tracekit.model.terms import Mode
from tracekit.model.vocabulary import slow_math
from tracekit.summary.avoidable.rows import AvoidableRows, Reason, device_rows
from tracekit.summary.device import KernelKeys
from tracekit.summary.gpu_formats import gpu_formats
from tracekit.summary.shapes import Inputs

# How much faster such a kernel runs once it is fixed. These are cautious: by the makers' peaks, 16-bit tensor
# cores are 3.4 (H20) to 16 (A100) times as fast as float32, and twice as fast as TF32.
SPEEDUP = {Reason.FLOAT32: 3.0, Reason.TF32: 1.5, Reason.MISALIGNED: 2.0}
ALIGNMENT = 8  # 16-bit numbers in the 16 bytes that tensor cores load at once
_FIXED_COST_NS = 10_000  # a matrix kernel takes about this long however little it has to do


def precision_rows(activity: Activity, keys: KernelKeys, key: Array) -> list[AvoidableRows]:
    """`key` is the row of `keys` for each piece of work."""
    if activity.mode != Mode.GPU or not gpu_formats(activity.trace.info.devices, keys.full_name.tolist()):
        return []
    transposes = np.array([bool(slow_math.LAYOUT_TRANSPOSE.search(name)) for name in keys.name], bool)
    multiplies = np.isin(keys.kernel_class, ("gemm", "convolution")) & ~transposes
    math = strings([""] * len(keys))
    math[multiplies] = [slow_math.matrix_math(name) for name in keys.full_name[multiplies]]

    found = [device_rows(activity, Reason.LAYOUT, np.flatnonzero(transposes[key]))]
    for reason, speedup in SPEEDUP.items():
        rows = np.flatnonzero((math == reason.word)[key])
        duration = activity.work.end[rows] - activity.work.start[rows]
        saved_ns = np.maximum(duration - _FIXED_COST_NS, 0) * (1 - 1 / speedup)
        detail = _odd_sizes(activity, rows) if reason == Reason.MISALIGNED else keys.kernel_class[key[rows]]
        found.append(device_rows(activity, reason, rows, saved_ns, detail))
    return found


def _odd_sizes(activity: Activity, rows: Array) -> Array:
    """For some pieces of work, the sizes among their operator's inputs that are not aligned, as text."""

    def odd(args: dict[str, Any]) -> str:
        matrices = [dims for dims in Inputs.of(args).dims if isinstance(dims, list)]
        sizes = {size for dims in matrices for size in dims[-2:] if type(size) is int and size % ALIGNMENT}
        return ", ".join(map(str, sorted(sizes - {1})))

    if not len(rows):
        return strings([])
    calls = activity.calls
    is_product = calls.named(slow_math.BATCHED_PRODUCT.match) | calls.named(slow_math.OTHER_PRODUCT.match)
    operator = enclosing(calls.parent, is_product[calls.path], activity.work.call[rows])
    return per_args(activity, pick(activity.trace.host.args[calls.row], operator, 0), odd, object)
