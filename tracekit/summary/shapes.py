"""An operator's recorded inputs. Any of them may be absent or of the wrong form."""

from dataclasses import dataclass
from math import prod
from typing import Any

from tracekit.model.trace import Argument
from tracekit.model.vocabulary.dtypes import element_size
from tracekit.text import shorten

_WIDEST_TEXT = 160  # characters; an optimizer's list of tensors would otherwise fill a screen
_LONGEST_AXIS = 2**40  # no tensor that fits in memory has a longer one
_MOST_ELEMENTS = 2**63  # torch counts them in an int64


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


@dataclass(frozen=True)
class Inputs:
    dims: list[Any]
    types: list[str]
    values: list[str]  # of scalars and short lists, since torch 2.1

    @classmethod
    def of(cls, args: dict[str, Any]) -> "Inputs":
        types, values = (
            [str(one) for one in _listed(args.get(key))]
            for key in (Argument.INPUT_TYPES, Argument.INPUT_VALUES)
        )
        return cls(_listed(args.get(Argument.INPUT_SHAPES)), types, values)

    def shape(self, index: int) -> list[int]:
        """Raises ValueError or IndexError unless that input is a tensor."""
        dims = self.dims[index]
        if not isinstance(dims, list) or not dims:
            raise ValueError("no tensor")
        if not all(type(length) is int and 0 <= length < _LONGEST_AXIS for length in dims):
            raise ValueError("no tensor")
        return dims

    def elements(self) -> list[int]:
        """Of each input; 0 for a scalar, a list of tensors, and a size that no tensor has."""
        counts = []
        for index in range(len(self.dims)):
            try:
                counts.append(prod(self.shape(index)))
            except ValueError:
                counts.append(0)
        return [count if count < _MOST_ELEMENTS else 0 for count in counts]

    def bytes(self) -> int:
        """Of all inputs that are tensors."""
        return sum(
            count * element_size(name) for count, name in zip(self.elements(), self.types, strict=False)
        )

    def flag(self, index: int) -> bool:
        """Raises LookupError unless that input is a recorded boolean."""
        return {"True": True, "False": False}[self.values[index]]

    def words(self, index: int) -> list[str]:
        """The items of a recorded list, or a scalar as one item."""
        return self.values[index].strip("[]").replace(" ", "").split(",")

    def shapes_text(self) -> str:
        return shorten(" ".join(str(dims).replace(" ", "") for dims in self.dims if dims), _WIDEST_TEXT)

    def types_text(self) -> str:
        of_tensors = (name for name, dims in zip(self.types, self.dims, strict=False) if dims)
        found = (name.removeprefix("c10::").lower() for name in of_tensors if element_size(name))
        return ", ".join(dict.fromkeys(found))
