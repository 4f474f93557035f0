"""A table as a dataclass of equally long arrays: a DataFrame's shape without its cost per call."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import dataclass_transform

Array = NDArray[Any]
NEVER = 2**62  # a time after all others, to which one can still be added
_GROWTH = 3
Same = TypeVar("Same", bound="Columns")


@dataclass_transform(eq_default=False)
@dataclass(eq=False)
class Columns:
    def __init_subclass__(cls) -> None:
        """Each subclass is a dataclass. It does without the methods that only slow the import."""
        dataclass(cls, eq=False, repr=False)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    def arrays(self) -> dict[str, Array]:
        return dict(vars(self))

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self: Same, rows: Array | slice) -> Same:
        """The rows picked by a mask, indices or a slice."""
        if isinstance(rows, np.ndarray):  # numpy would convert them again for each column.
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp, copy=False)
        return type(self)(**{name: array[rows] for name, array in self.arrays().items()})

    @classmethod
    def concat(cls: type[Same], tables: Sequence[Same]) -> Same:
        return cls(**{f.name: np.concatenate([getattr(t, f.name) for t in tables]) for f in fields(cls)})


class GrowingArray:
    """An array that is added to at its end. Room that it never fills takes no memory."""

    def __init__(self, dtype: Any, room: int = 0) -> None:
        self._room: Array = np.empty(room, dtype)
        self._length = 0

    def append(self, values: Array) -> None:
        end = self._length + len(values)
        if end > len(self._room):
            filled, self._room = self.array(), np.empty(_GROWTH * end, self._room.dtype)
            self._room[: self._length] = filled
        np.copyto(self._room[self._length : end], values)
        self._length = end

    def array(self) -> Array:
        return self._room[: self._length]


class Growing(Generic[Same]):
    """Tables of numbers, joined as they come. Unlike `concat`, it never holds all their rows twice."""

    def __init__(self, kind: type[Same], tables: int) -> None:
        """`tables` is how many are expected."""
        self._kind, self._tables = kind, tables
        self._columns: dict[str, GrowingArray] = {}

    def append(self, table: Same) -> None:
        for name, array in vars(table).items():
            if name not in self._columns:
                self._columns[name] = GrowingArray(array.dtype, room=2 * self._tables * len(array))
            self._columns[name].append(array)

    def table(self) -> Same:
        """Hands over the rows, and keeps no reference to them. Each column has its first table's type."""
        columns, self._columns = self._columns, {}
        return self._kind(**{name: column.array() for name, column in columns.items()})
