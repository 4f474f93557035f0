"""The line that causes some work: the outermost call that does nothing else.

A teacher's layers are the student's lines too. What differs is the line that calls the teacher.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile

from tracekit.model.dataflow import Dataflow
from tracekit.summary.needless.waste import is_judged

_HEAVY = re.compile(r"aten::(linear|addmm|b?mm|matmul|einsum|conv|lstm|gru|embedding)|.*attention")
_MOSTLY = 0.7  # of a call's operators. The rest may be small ones that have another reader.


def causing_lines(
    flow: Dataflow, wasted: Collection[int], neutral: Collection[int] = ()
) -> dict[int, tuple[int, ...]]:
    """For each wasted operator, that line, and then its own line if that is another."""
    total: Counter[tuple[bool, tuple[int, ...]]] = Counter()
    needed: Counter[tuple[bool, tuple[int, ...]]] = Counter()
    does_more: set[tuple[bool, tuple[int, ...]]] = set()
    for index, operator in enumerate(flow.operators):
        if is_judged(operator) and index not in neutral and (not operator.node or operator.forward >= 0):
            stack = flow.place_of(operator).stack
            calls = [(bool(operator.node), stack[:depth]) for depth in range(1, len(stack) + 1)]
            total.update(calls)
            if index not in wasted:
                needed.update(calls)
                does_more.update(calls if _HEAVY.match(operator.name) else ())

    lines = {}
    for index in wasted:
        operator = flow.operators[index]
        stack = flow.place_of(operator).stack if not operator.node or operator.forward >= 0 else ()
        calls = [(bool(operator.node), stack[:depth]) for depth in range(1, len(stack) + 1)]
        only = (
            call for call in calls if call not in does_more and needed[call] <= (1 - _MOSTLY) * total[call]
        )
        lines[index] = tuple(dict.fromkeys((*next(only, (False, ()))[1][-1:], *stack[-1:])))
    return lines


def parting_lines(stack: tuple[int, ...], other: tuple[int, ...]) -> tuple[int, ...]:
    """The line of each stack at which the two part."""
    depth = _shared_length([stack, other])
    return tuple(dict.fromkeys(one[min(depth, len(one) - 1)] for one in (stack, other) if one))


def common_module(flow: Dataflow, operators: Iterable[int]) -> str:
    """The innermost module that holds all those operators that are in one, as `path (Class)`."""
    modules = {flow.place_of(flow.operators[index]).module for index in operators} - {-1}
    paths = [flow.modules[module][0].split(".") for module in modules]
    path = ".".join(paths[0][: _shared_length(paths)]) if paths else ""
    kind = next((kind for name, kind in flow.modules if name == path), "")
    return f"{path} ({kind})" if path and kind and kind != path else path


def _shared_length(sequences: Sequence[Sequence[object]]) -> int:
    """The length of their common prefix."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))))
