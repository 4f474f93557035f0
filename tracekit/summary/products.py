"""One file's matrix products, convolutions and attention, with their FLOPs."""

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import group, per_name, strings, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.intervals import Intervals
from tracekit.model.terms import Mode, WorkKind
from tracekit.model.vocabulary.dtypes import precision_name
from tracekit.model.vocabulary.tensor_cores import multiplies_as_tf32, tensor_cores
from tracekit.summary.cells import Account
from tracekit.summary.device import KernelKeys
from tracekit.summary.flop_counts import FAMILIES, Count, count
from tracekit.summary.shapes import Inputs

_FLOAT_PRECISIONS = ("fp32", "tf32", "float")  # the last where the kernels' names do not tell
_NOT_COUNTED = Count(flops=0, bytes=0, dtype="")


class ProductRows(Columns):
    """A row for each step, operator and inputs. Matrix kernels of unknown FLOPs have a row with 0 of them."""

    step: Array
    operator: Array
    shapes: Array
    precision: Array
    flops: Array  # of one call
    model_flops: Array  # those of them that are no recomputation
    bytes: Array  # of one call
    calls: Array
    device_ns: Array


def product_rows(activity: Activity, account: Account, recomputing: Intervals) -> ProductRows:
    calls, work = activity.calls, activity.work
    duration = work.end - work.start
    in_steps = (activity.work_step >= 0) & (work.kind != WorkKind.COMMUNICATION)
    counted_call = np.where(in_steps, account.attribution.product, -1)

    # First a row for each call, then one for the calls that are alike.
    rows = np.flatnonzero(counted_call >= 0)
    call_code, first = group(counted_call[rows])
    call, step = counted_call[rows[first]], activity.work_step[rows[first]]
    call_ns = sum_by(call_code, duration[rows], len(first))
    precision = _float_precisions(activity, rows, call_code, call_ns)
    name, args = calls.name[call], activity.trace.host.args[calls.row[call]]
    again = recomputing.contains(calls.start[call])
    row_code, first = group(step, name, args, precision, again)
    counts, shapes = _described(activity, name[first], args[first])
    flops = np.array([one.flops for one in counts], float)
    repeated = np.array([one.repeated_flops for one in counts], float)
    products = ProductRows(
        step=step[first],
        operator=per_name(activity.names, name[first], str),
        shapes=shapes,
        precision=strings([_precision(*pair) for pair in zip(counts, precision[first], strict=True)]),
        flops=flops,
        model_flops=np.where(again[first], 0, flops - repeated),
        bytes=np.array([one.bytes for one in counts], float),
        calls=np.bincount(row_code, minlength=len(first)),
        device_ns=sum_by(row_code, call_ns, len(first)),
    )

    uncounted = (
        in_steps & (work.kind == WorkKind.COMPUTE) & _multiplies(account.kernel_keys)[account.work_key]
    )
    uncounted[rows[flops[row_code[call_code]] > 0]] = False
    known = products.take((products.flops > 0) & (products.device_ns > 0))
    return ProductRows.concat([known, _uncounted_rows(activity.work_step[uncounted], duration[uncounted])])


def _float_precisions(activity: Activity, rows: Array, call_code: Array, call_ns: Array) -> Array:
    """For each call, the index in `_FLOAT_PRECISIONS` that holds if its inputs are floats."""
    if activity.mode != Mode.GPU:
        return np.zeros(len(call_ns), np.int8)
    work = activity.work
    duration = work.end[rows] - work.start[rows]
    answers = ["no", "yes", "unknown"]
    answer = per_name(
        activity.names, work.name[rows], lambda name: answers.index(multiplies_as_tf32(name)), np.int8
    )
    tf32_ns, unknown_ns = (sum_by(call_code, duration * (answer == one), len(call_ns)) for one in (1, 2))
    return np.select([tf32_ns > 0, 2 * unknown_ns > call_ns], [1, 2], 0)


def _described(activity: Activity, name: Array, args: Array) -> tuple[list[Count], Array]:
    """The count and the shapes of each call, worked out once for each operator and inputs."""
    codes, first = group(name, args)
    inputs = [Inputs.of(activity.trace.args[one]) for one in args[first].tolist()]
    operators = [activity.names[one] for one in name[first].tolist()]
    counts = [count(*call) or _NOT_COUNTED for call in zip(operators, inputs, strict=True)]
    return [counts[code] for code in codes.tolist()], strings([one.shapes_text() for one in inputs])[codes]


def _precision(counted: Count, if_float: int) -> str:
    name = precision_name(counted.dtype)
    return _FLOAT_PRECISIONS[if_float] if name == "float" else name


def _multiplies(keys: KernelKeys) -> Array:
    """For each kernel, whether it is part of a product, a convolution or attention."""
    uses_cores = [tensor_cores(name, multiplies=True) == "yes" for name in keys.full_name]
    return np.asarray(np.isin(keys.kernel_class, FAMILIES) | np.array(uses_cores, bool))


def _uncounted_rows(step: Array, duration: Array) -> ProductRows:
    codes, first = group(step)
    blank, zeros = strings([""] * len(first)), np.zeros(len(first))
    return ProductRows(
        step=step[first],
        operator=blank,
        shapes=blank,
        precision=blank,
        flops=zeros,
        model_flops=zeros,
        bytes=zeros,
        calls=np.bincount(codes, minlength=len(first)),
        device_ns=sum_by(codes, duration, len(first)),
    )
