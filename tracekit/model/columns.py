"""A table as a dataclass of equally long arrays: a DataFrame's shape without its cost per call."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
NEVER = 2**62  # a time after all others, to which one can still be added
Same = TypeVar("Same", bound="Columns")


@dataclass
class Columns:
    def arrays(self) -> dict[str, Array]:
        return dict(vars(self))

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self: Same, rows: Array | slice) -> Same:
        """The rows picked by a mask, indices or a slice."""
        return type(self)(**{name: array[rows] for name, array in self.arrays().items()})

    @classmethod
    def concat(cls: type[Same], tables: Sequence[Same]) -> Same:
        return cls(**{f.name: np.concatenate([getattr(t, f.name) for t in tables]) for f in fields(cls)})
