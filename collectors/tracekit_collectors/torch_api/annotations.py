"""The script's `record_function` blocks. One that begins under one profiler crashes under the next."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from tracekit_collectors.torch_api import torch_compat
from tracekit_collectors.torch_api.patching import wrap


class OpenAnnotations:
    """Notes the blocks that begin from now on."""

    def __init__(self) -> None:
        self._open: weakref.WeakSet[Any] = weakref.WeakSet()
        self._class: Any = torch.autograd.profiler.record_function
        self._plain_enter = self._class.__enter__
        self._class.__enter__ = wrap(self._plain_enter, lambda args, _: self._open.add(args[0]))

    def detach(self) -> None:
        self._class.__enter__ = self._plain_enter

    def close(self) -> None:
        """Ends their spans, before the profiler stops."""
        self.detach()
        for annotation in list(self._open):
            torch_compat.end_annotation(annotation)
