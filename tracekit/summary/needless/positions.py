"""How an operator's cost grows with the length of a batch's rows, as its tensors' shapes show."""

from tracekit.model.dataflow import Dataflow, Operator


def power_of_length(flow: Dataflow, operator: Operator, rows: int, length: int) -> int:
    """2 for attention, 1 for work on each position, and 0 for work that does not depend on the length."""
    shapes = [flow.tensors[one].shape for one in (*operator.inputs, *operator.creates[: operator.results])]
    power = max((_power(shape, rows, length) for shape in shapes), default=0)
    return 2 if power and "scaled_dot_product" in operator.name else power


def _power(shape: tuple[int, ...], rows: int, length: int) -> int:
    lengths = (length, length - 1)  # A causal loss drops one position.
    if len(shape) >= 3 and shape[0] % rows == 0 and any(size in lengths for size in shape[1:]):
        has_heads = len(shape) > 3 or shape[0] > rows
        return 2 if has_heads and shape[-2:] == (length, length) else 1
    if shape[:2] in ((rows, length), (rows, length - 1), (length, rows)):
        return 1
    return int(len(shape) <= 2 and any(size in (rows * length, rows * (length - 1)) for size in shape))
