"""What an operator's name and schema say about its arguments."""

import re
from functools import cache
from typing import NamedTuple

_ARGUMENT = re.compile(
    r"(?P<type>(?:[^,\[\(]|\[[^\]]*\]|\([^)]*\))+?) (?P<name>\w+)(?:=(?:\[[^\]]*\]|[^,])*)?(?:, |\Z)"
)
_RANDOM = re.compile(r"aten::(rand|native_dropout|_fused_dropout|rrelu|_sample_|_standard_gamma)")
_TAKES_ONLY_SHAPE = re.compile(
    r"aten::((empty|zeros|ones|full|rand|randn|randint)_like|new_(empty|zeros|ones|full))"
)
_CHANGES_ONLY_LAYOUT = re.compile(
    r"aten::(detach|squeeze|unsqueeze|t|transpose|swapaxes|swapdims|as_strided|requires_grad|rename)_\Z"
    r"|aten::record_stream\Z"
)
_RETURNS_NO_VALUES = re.compile(
    r"aten::(result_type|is_(?!nonzero)|sym_|size|stride|numel|dim|_has_|record_stream|retain)"
)


class Schema(NamedTuple):
    names: tuple[str, ...]
    written: tuple[int, ...]  # the positions of the arguments that it changes
    is_random: bool
    reads: bool  # False if it takes only the shape of its tensors
    tells_values: bool  # whether what it returns to Python, if no tensor, can depend on its tensors' values


@cache
def schema_of(name: str, text: str) -> Schema:
    listed = text.partition("(")[2].rpartition(") -> ")[0].replace("*, ", "")
    arguments = list(_ARGUMENT.finditer(listed))
    written = tuple(position for position, one in enumerate(arguments) if "!" in one["type"])
    return Schema(
        names=tuple(one["name"] for one in arguments),
        written=() if _CHANGES_ONLY_LAYOUT.match(name) else written,
        is_random="Generator" in listed or bool(_RANDOM.match(name)),
        reads=not _TAKES_ONLY_SHAPE.match(name),
        tells_values=not _RETURNS_NO_VALUES.match(name),
    )
