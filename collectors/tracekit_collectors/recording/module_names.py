"""Names the modules that the sampler finds on the stack, by their path in the model."""

from __future__ import annotations

import re
import weakref
from types import FrameType

import torch

from tracekit_collectors.runtime.frames import without_collections

ModuleKey = tuple[int, str]  # its id and its class, since a module made in every step may reuse an id

# These only wrap the model, and so do the parts of a path that match the pattern.
_WRAPPERS = ("DistributedDataParallel", "FullyShardedDataParallel", "OptimizedModule", "CheckpointWrapper")
_WRAPPED = re.compile(r"\.(_orig_mod|_\w+_wrapped_module)\b")


class ModuleNames:
    def __init__(self) -> None:
        self.call = getattr(torch.nn.Module.__call__, "__code__", None)  # what runs in a module's call
        self._seen: dict[ModuleKey, weakref.ref[torch.nn.Module] | None] = {}

    def called_in(self, frame: FrameType) -> ModuleKey:
        """`frame` runs `call`. It has only its arguments, so reading its variables keeps no tensor alive."""
        module = without_collections(lambda: frame.f_locals.get("self"))
        key = id(module), type(module).__name__
        if key not in self._seen:
            self._seen[key] = weakref.ref(module) if isinstance(module, torch.nn.Module) else None
        return key

    def names(self) -> dict[ModuleKey, str]:
        """Such as `Llama.layers.3.mlp`; '' for a wrapper."""
        seen = {key: reference() if reference else None for key, reference in list(self._seen.items())}
        alive = [one for (_, kind), one in seen.items() if one is not None and kind not in _WRAPPERS]
        paths: dict[int, str] = {}
        for root in sorted(alive, key=lambda one: -len(list(one.modules()))):
            if id(root) not in paths:
                paths = {
                    id(one): path for path, one in root.named_modules(prefix=type(root).__name__)
                } | paths
        return {
            (number, kind): "" if kind in _WRAPPERS else _shown(paths.get(number, kind), kind)
            for number, kind in seen
        }


def _shown(path: str, kind: str) -> str:
    """A module that has only a number also gets its class."""
    path = _WRAPPED.sub("", path)
    return f"{path} ({kind})" if path.rpartition(".")[2].isdigit() else path
