"""The private names of torch with which a tensor's autograd graph is read, and left as it is."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch


def sequence_number(node: Any) -> int:
    """Each thread numbers the nodes that it makes."""
    return int(node._sequence_nr())


def is_leaf_node(node: Any) -> bool:
    return type(node).__name__ == "AccumulateGrad"


def tensor_hooks(tensor: Any) -> Any:
    return tensor._backward_hooks


def saved_tensors(node: Any) -> Iterator[Any]:
    """What it keeps for backward. Nothing is unpacked, since that would recompute a checkpointed part."""
    for name in _saved_names(type(node)):  # type: ignore[arg-type]
        try:
            saved = getattr(node, name)
        except RuntimeError:  # Backward has freed them.
            continue
        for one in saved if isinstance(saved, (tuple, list)) else (saved,):
            data = getattr(one, "data", None)  # Older versions of torch do not tell.
            if issubclass(type(data), torch.Tensor):
                yield data


@functools.lru_cache(maxsize=512)
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]
