"""What the profiler's arguments say about a collective."""

import math
import re
from dataclasses import dataclass
from typing import Any

from tracekit.model.trace import Argument
from tracekit.model.vocabulary.dtypes import element_size
from tracekit.model.vocabulary.kernel_names import function_name, nccl_algorithm
from tracekit.model.vocabulary.roles import collective_kind

_LARGEST_GROUP = 1 << 20  # far above any real job; it keeps a wrong size from filling the memory
EVEN_SPLITS = -1
UNKNOWN_SPLITS = -2
_PEER_ARGUMENT = {"send": Argument.TARGET_RANK, "recv": Argument.SOURCE_RANK}


@dataclass(frozen=True)
class CollectiveArgs:
    """Numbers are -1, and names are empty, where the arguments do not give them."""

    kind: str
    group: str
    members: tuple[int, ...]
    group_size: int
    bytes: int
    shard: bool  # whether `bytes` is one rank's part of an all-gather, and not the whole buffer
    peer: int
    splits: tuple[str, str]  # of an all-to-all's input and output, as the profiler lists them
    input_bytes: int
    output_bytes: int
    algorithm: str
    description: str  # of the group


def describe(kernel: str, call_kind: str, args: dict[str, Any], inputs: dict[str, Any]) -> CollectiveArgs:
    """`args` are the collective's own; `inputs` those of the backend's span around it, with shapes."""
    recorded_kind = collective_kind(str(args.get(Argument.COLLECTIVE, "")))
    kind = (
        recorded_kind
        or call_kind
        or collective_kind(function_name(kernel))
        or collective_kind(kernel)
        or "unknown"
    )
    in_bytes, out_bytes = _bytes(args, Argument.ELEMENTS_IN), _bytes(args, Argument.ELEMENTS_OUT)
    size = max(in_bytes, out_bytes)
    from_inputs = size < 0
    if from_inputs:
        size = input_bytes(inputs)
    return CollectiveArgs(
        kind=kind,
        group=str(args.get(Argument.GROUP_NAME, "")),
        members=_members(args),
        group_size=_integer(args.get(Argument.GROUP_SIZE)),
        bytes=size,
        shard=from_inputs and kind == "all_gather" and size >= 0,
        peer=_integer(args.get(_PEER_ARGUMENT.get(kind, ""))),
        splits=(str(args.get(Argument.SPLIT_SIZES_IN, "")), str(args.get(Argument.SPLIT_SIZES_OUT, ""))),
        input_bytes=in_bytes,
        output_bytes=out_bytes,
        algorithm=nccl_algorithm(kernel),
        description=str(args.get(Argument.GROUP_DESCRIPTION, "")),
    )


def crossing_bytes(args: CollectiveArgs, rank: int | None) -> int:
    """For an all-to-all with split sizes: the more of what this rank sends to others and receives from them.

    It is EVEN_SPLITS if there are no split sizes, and UNKNOWN_SPLITS if they cannot be read.
    """
    if args.kind != "all_to_all" or not any(re.search(r"\d", splits) for splits in args.splits):
        return EVEN_SPLITS
    if rank not in args.members or min(args.input_bytes, args.output_bytes) < 0:
        return UNKNOWN_SPLITS
    crossing = []
    for splits, total_bytes in zip(args.splits, (args.input_bytes, args.output_bytes), strict=True):
        # Splits count rows, not elements. An empty list means equal parts, and a long one is cut.
        rows = [int(count) for count in re.findall(r"\d{1,15}", splits)] or [1] * len(args.members)
        if len(rows) != len(args.members):
            return UNKNOWN_SPLITS
        rows_for_others = sum(rows) - rows[args.members.index(rank)]
        crossing.append(total_bytes * rows_for_others // max(sum(rows), 1))
    return max(crossing)


def _bytes(args: dict[str, Any], key: str) -> int:
    elements = _integer(args.get(key))
    width = element_size(str(args.get(Argument.ELEMENT_TYPE, "")))
    return elements * width if elements >= 0 and width else -1


def _integer(value: Any) -> int:
    return int(value) if re.fullmatch(r"\d{1,15}", str(value)) else -1


def _members(args: dict[str, Any]) -> tuple[int, ...]:
    """The global ranks of the group; empty if they cannot be told."""
    size = _integer(args.get(Argument.GROUP_SIZE))
    listed = [int(rank) for rank in re.findall(r"\d{1,9}", str(args.get(Argument.GROUP_RANKS, "")))]
    if len(listed) == size:
        return tuple(listed)
    # Long lists are cut; evenly spaced ranks can be told from the stride, or from the ends of the list.
    start, stride = (
        _integer(args.get(Argument.GROUP_FIRST_RANK)),
        _integer(args.get(Argument.GROUP_RANK_STRIDE)),
    )
    if start < 0 and len(listed) > 2:
        start, stride = listed[0], listed[1] - listed[0]
    if start < 0 or stride < 1 or not 0 < size <= _LARGEST_GROUP:
        return ()
    members = tuple(range(start, start + stride * size, stride))
    return members if set(listed) <= set(members) else ()


def input_bytes(inputs: dict[str, Any]) -> int:
    """The size of the first input tensor."""
    shapes, types = inputs.get(Argument.INPUT_SHAPES), inputs.get(Argument.INPUT_TYPES)
    if not (isinstance(shapes, list) and isinstance(types, list) and shapes and types):
        return -1
    width = element_size(str(types[0]))
    if not (width and isinstance(shapes[0], list) and all(isinstance(side, int) for side in shapes[0])):
        return -1
    return min(int(math.prod(shapes[0])) * width, 2**62)
