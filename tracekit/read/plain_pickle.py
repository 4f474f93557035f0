"""A pickle as plain data: one that names a class or a function is refused, and nothing is imported."""

import pickle
from typing import NoReturn

from tracekit.text import shorten


class PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names {shorten(f'{module}.{name}', 60)}, which is not plain data")
