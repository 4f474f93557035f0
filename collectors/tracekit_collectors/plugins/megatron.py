"""Megatron's asynchronous saves, which NeMo and NVIDIA's resiliency extension share.

A worker writes the shards. The checkpoint counts only once the training loop has finalised it in a later
step, on all ranks together. `--stop` leaves no later step, so it is told of the queues that hold such saves.
"""

from __future__ import annotations

import gc
import weakref
from typing import Any

from tracekit_collectors.ending import saves
from tracekit_collectors.torch_api.patching import afterwards, patch


class _Queue:
    def __init__(self, queue: Any) -> None:
        self._queue = weakref.ref(queue)

    def unfinished(self) -> int:
        queue = self._queue()
        return 0 if queue is None else int(queue.get_num_unfinalized_calls())

    def finish(self) -> None:
        queue = self._queue()
        if queue is not None:
            queue.maybe_finalize_async_calls(blocking=True)
            queue.close()  # Python would wait at exit for the persistent worker, which waits for this.


_known: weakref.WeakSet[Any] = weakref.WeakSet()


def _remember(queue: Any) -> None:
    if queue not in _known:
        _known.add(queue)
        saves.deferred.append(_Queue(queue))


def _install(module: Any) -> None:
    queue_class = module.AsyncCallsQueue
    patch(queue_class, "schedule_async_request", afterwards(_remember))
    for thing in gc.get_referrers(queue_class):  # A `tracekit.profile` block can begin during a save.
        if type(thing) is queue_class:
            _remember(thing)


INSTALLERS = {
    "megatron.core.dist_checkpointing.strategies.async_utils": _install,
    "nvidia_resiliency_ext.checkpointing.async_ckpt.core": _install,
}
