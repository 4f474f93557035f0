"""The private names of torch that only `tuning` uses. Like `torch_compat`, they can change in any release."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

LOADER_RESTARTS = "_reset"  # of the loader's iterator


def loader_fetchers() -> tuple[Any, Any]:
    """The classes that make a batch, in a worker or not: by its indices, and from an IterableDataset."""
    fetch = torch.utils.data._utils.fetch
    return fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher


def fsdp2_module() -> str:
    """The one from which scripts import `fully_shard`."""
    is_public = torch.__version__ >= "2.6"  # It compares as a version.
    return "torch.distributed.fsdp" if is_public else "torch.distributed._composable.fsdp"


def map_tensors(function: Callable[[Any], Any], nested: Any) -> Any:
    return torch.utils._pytree.tree_map_only(torch.Tensor, function, nested)
