"""Grain, the data loader of torchtitan. It is no `DataLoader`, so torch gives its batches no span."""

from __future__ import annotations

from typing import Any

from tracekit_collectors import calls
from tracekit_collectors.torch_api.patching import patch


def _install_prefetch(module: Any) -> None:
    patch(module.ThreadPrefetchDatasetIterator, "__next__", calls.next_batch_of_other_loader)


def _install_loader(module: Any) -> None:
    patch(module.DataLoaderIterator, "__next__", calls.next_batch_of_other_loader)


INSTALLERS = {
    "grain._src.python.dataset.transformations.prefetch": _install_prefetch,
    "grain._src.python.data_loader": _install_loader,
}
