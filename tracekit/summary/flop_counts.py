"""An operator's arithmetic and least memory traffic, from its inputs. A multiply-add is two FLOPs."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

from tracekit.model.vocabulary.dtypes import element_size
from tracekit.summary.shapes import Inputs

_IMPOSSIBLY_MANY = 2**80  # FLOPs or bytes in one call: decades on any GPU, so the shapes are damaged


class Count(NamedTuple):
    flops: int
    bytes: int  # every operand read once, and every result written once
    dtype: str
    repeated_flops: int = 0  # those among `flops` that compute a result of the forward pass again


def _count(flops: int, elements: int, dtype: str) -> Count:
    return Count(flops, elements * element_size(dtype), dtype)


def _result_elements(count: int, dtype: str) -> int:
    """A product's result, measured in elements of its input type. 8-bit inputs give 16 bits or more."""
    return 2 * count if element_size(dtype) == 1 else count


def _product(first: int, inputs: Inputs) -> Count:
    """Of inputs `first` and the next: matrices, batches of them, or a matrix and a vector."""
    left, right = inputs.shape(first), inputs.shape(first + 1)
    inner, columns = (right[0], 1) if len(right) == 1 else right[-2:]
    if inner != left[-1]:
        raise ValueError("the shapes do not fit")
    dtype = inputs.types[first]
    result = _result_elements(prod(left[:-1]) * columns, dtype)
    has_bias = first > 0 and inputs.dims[0]
    bias = prod(inputs.shape(0)) if has_bias else 0
    elements = prod(left) + prod(right) + bias + result
    return _count(flops=2 * prod(left) * columns, elements=elements, dtype=dtype)


def _scaled_product(inputs: Inputs) -> Count:
    """`_scaled_mm_v2`, which can be told to contract other axes than a matrix product does."""
    contracted = inputs.values[_CONTRACTION_AT] if len(inputs.values) > _CONTRACTION_AT else ""
    if contracted.replace(" ", "") not in ("", "[]", "[1,0]", "[-1,-2]"):
        raise ValueError("no plain product")
    return _product(0, inputs)


def _grouped_product(inputs: Inputs) -> Count:
    """One product for each group, such as an expert.

    An operand with three axes holds a matrix for each group. One with two is cut into groups at `offs`, so
    each of its elements takes part in one group only. The offsets are not recorded: rows beyond the last,
    which the kernel skips, are counted too.
    """
    left, right = inputs.shape(0), inputs.shape(1)
    rows, inner = left[-2:]
    if inner != right[-2]:
        raise ValueError("the shapes do not fit")
    columns = right[-1]
    batches = left[0] if len(left) == len(right) == 3 else 1
    # With two axes on both sides the inner one is cut, and each group has a whole result.
    results = _groups(inputs) if len(left) == len(right) == 2 else batches
    dtype = inputs.types[0]
    elements = prod(left) + prod(right) + _result_elements(results * rows * columns, dtype)
    return _count(flops=2 * batches * rows * inner * columns, elements=elements, dtype=dtype)


def _groups(inputs: Inputs) -> int:
    """The length of `offs`, which is the only tensor of 32-bit integers among the inputs."""
    return inputs.shape(inputs.types.index("int"))[0]


def _convolution(inputs: Inputs) -> Count:
    """`convolution(input, weight, bias, stride, padding, dilation, transposed, output_padding, groups)`."""
    x, weight = inputs.shape(0), inputs.shape(1)
    transposed = inputs.flag(6)
    # One number stands for all axes, so each list is repeated until it is long enough.
    stride, padding, dilation, extra = (
        [int(word) for word in inputs.words(index)] * len(x) for index in (3, 4, 5, 7)
    )
    out = []  # the result's length on each spatial axis
    for axis, (length, width) in enumerate(zip(x[2:], weight[2:], strict=True)):
        reach = dilation[axis] * (width - 1) + 1 - 2 * padding[axis]
        grown = (length - 1) * stride[axis] + reach + extra[axis]
        shrunk = (length - reach) // stride[axis] + 1
        out.append(grown if transposed else shrunk)
    channels = weight[1] * int(inputs.values[8]) if transposed else weight[0]
    flops = 2 * x[0] * prod(x[2:] if transposed else out) * prod(weight)
    return _count(flops, prod(x) + prod(weight) + x[0] * channels * prod(out), inputs.types[0])


def _convolution_backward(inputs: Inputs) -> Count:
    out, x, weight = inputs.shape(0), inputs.shape(1), inputs.shape(2)
    transposed = inputs.flag(7)
    positions = (x if transposed else out)[2:]
    wanted = inputs.words(10)[:2]  # the gradients of the input and of the weight
    passes = sum({"True": 1, "False": 0}[word] for word in wanted)
    flops = passes * 2 * x[0] * prod(positions) * prod(weight)
    return _count(flops, prod(out) + passes * (prod(x) + prod(weight)), inputs.types[0])


def _attention(backward: bool, causal_at: int, inputs: Inputs) -> Count:
    query, key, value = (inputs.shape(index + backward) for index in range(3))
    batch, heads, rows, depth = query
    columns, value_depth = key[2], value[3]
    pairs = rows * columns
    if inputs.flag(causal_at):  # kernels skip what the mask hides
        if rows != columns:
            raise ValueError("back ends align such a mask differently")
        pairs = rows * (rows + 1) // 2
    # Forward: the scores, and their product with the values. Backward: the scores again, and four gradients.
    width = 3 * depth + 2 * value_depth if backward else depth + value_depth
    elements = prod(query) + prod(key) + prod(value) + batch * heads * rows * value_depth
    flops_per_width = 2 * batch * heads * pairs
    if not backward:
        return _count(flops_per_width * width, elements, inputs.types[0])
    total = _count(flops_per_width * width, 2 * elements, inputs.types[0])
    return total._replace(repeated_flops=flops_per_width * depth)


_CONTRACTION_AT = 10  # where `contraction_dim` stands among the arguments of `_scaled_mm_v2`
# Where `is_causal` stands among the arguments, forward and backward.
_CAUSAL_AT = {
    "flash_attention": (4, 11),
    "flash_attention_for_cpu": (4, 7),
    "efficient_attention": (6, 11),
    "cudnn_attention": (6, 14),
    "fused_attention_overrideable": (5, 13),
}
_FORMULAS: dict[str, tuple[str, Callable[[Inputs], Count]]] = {
    **{
        f"aten::{name}": ("gemm", partial(_product, 0))
        for name in ("mm", "bmm", "mv", "_scaled_mm", "_int_mm")
    },
    **{
        f"aten::{name}": ("gemm", partial(_product, 1))
        for name in ("addmm", "addmm_", "baddbmm", "baddbmm_", "addmv", "_addmm_activation")
    },
    "aten::_scaled_mm_v2": ("gemm", _scaled_product),
    **{f"aten::{name}": ("gemm", _grouped_product) for name in ("_grouped_mm", "_scaled_grouped_mm")},
    "aten::convolution": ("convolution", _convolution),
    "aten::convolution_backward": ("convolution", _convolution_backward),
    **{
        f"aten::_scaled_dot_product_{name}{suffix}": ("attention", partial(_attention, bool(suffix), place))
        for name, places in _CAUSAL_AT.items()
        for suffix, place in zip(("", "_backward"), places, strict=True)
    },
}
FAMILIES = ("gemm", "convolution", "attention")


def family(operator: str) -> str:
    """One of `FAMILIES`; '' for an operator without a formula."""
    return _FORMULAS[operator][0] if operator in _FORMULAS else ""


def count(operator: str, inputs: Inputs) -> Count | None:
    """None where the recorded inputs do not tell."""
    try:
        found = _FORMULAS[operator][1](inputs)
    except (LookupError, ValueError, ZeroDivisionError):
        return None
    plausible = 0 < found.flops < _IMPOSSIBLY_MANY and 0 < found.bytes < _IMPOSSIBLY_MANY
    return found if plausible else None
