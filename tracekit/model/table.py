"""An output table's name and columns, described where the table is made."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tracekit.model.frames import frame_of, values_of


@dataclass(frozen=True)
class Table:
    name: str  # of the `Run` method, and for `--show`
    description: str
    columns: Mapping[str, str]  # each column's meaning; a name ends in its unit
    needs: str = ""  # why it can be empty, and what records what is missing

    def frame(
        self, data: pd.DataFrame | Mapping[str, Any] | list[dict[str, Any]] | None = None
    ) -> pd.DataFrame:
        """Just the described columns, in order. A column `x_us` may be given as nanoseconds, named `x_ns`."""
        frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
        if not len(frame):
            return pd.DataFrame(columns=list(self.columns), dtype=object)

        def values(name: str) -> Any:
            return (
                values_of(frame[name]).copy() if name in frame else values_of(frame[f"{name[:-3]}_ns"]) / 1000
            )

        return frame_of({name: values(name) for name in self.columns})
