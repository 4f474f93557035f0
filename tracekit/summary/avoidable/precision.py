"""Matrix kernels that leave tensor cores idle or starved, transposes around convolutions, and float64."""

from typing import Any

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arguments import per_args
from tracekit.model.arrays import pick, strings
from tracekit.model.columns import Array
from tracekit.model.nesting import enclosing
from tracekit.model.terms import Mode, WorkKind
from tracekit.model.vocabulary import slow_math
from tracekit.summary.attribution import Attribution
from tracekit.summary.avoidable.rows import AvoidableRows, Reason, device_rows
from tracekit.summary.device import KernelKeys
from tracekit.summary.gpu_formats import gpu_formats
from tracekit.summary.shapes import Inputs

# How much faster such a kernel runs once it is fixed. These are cautious: by the makers' peaks, 16-bit tensor
# cores are 3.4 (H20) to 16 (A100) times as fast as float32, and twice as fast as TF32.
SPEEDUP = {Reason.FLOAT32: 3.0, Reason.TF32: 1.5, Reason.MISALIGNED: 2.0}
ALIGNMENT = 8  # 16-bit numbers in the 16 bytes that tensor cores load at once
# float32 halves the bytes, and no CPU or GPU needs more than half the time for it, tensor cores aside.
FLOAT64_SPEEDUP = 2.0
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
        detail = _odd_sizes(activity, rows) if reason == Reason.MISALIGNED else keys.kernel_class[key[rows]]
        found.append(device_rows(activity, reason, rows, _saved_ns(activity, rows, speedup), detail))
    return found


def float64_rows(attribution: Attribution) -> AvoidableRows:
    """The work of the operators that are given a float64 tensor, if that includes a matrix product.

    A metric or a sum is often kept in float64 on purpose, but a model's layers seldom are.
    """
    activity = attribution.activity

    def has_float64(call: Array) -> Array:
        arguments = pick(attribution.args, call, 0)
        return per_args(activity, arguments, lambda args: "double" in Inputs.of(args).types_text(), bool)

    rows = np.zeros(0, np.int64)
    if has_float64(attribution.product).any():
        computes = activity.work.kind == WorkKind.COMPUTE
        rows = np.flatnonzero(computes & has_float64(pick(attribution.operator, activity.work.call)))
    return device_rows(activity, Reason.FLOAT64, rows, _saved_ns(activity, rows, FLOAT64_SPEEDUP))


def _saved_ns(activity: Activity, rows: Array, speedup: float) -> Array:
    duration = activity.work.end[rows] - activity.work.start[rows]
    return np.asarray(np.maximum(duration - _FIXED_COST_NS, 0) * (1 - 1 / speedup))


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
