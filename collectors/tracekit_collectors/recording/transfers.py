"""Which send or receive this rank is waiting for. On gloo, the flight recorder records neither."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from tracekit_collectors.torch_api import torch_compat
from tracekit_collectors.torch_api.patching import argument, patch_native

_transfer_of: weakref.WeakKeyDictionary[Any, tuple[str, str | None, int]] = weakref.WeakKeyDictionary()
_awaited: list[tuple[str, str | None, int]] = []  # direction, the group's name, and the peer within the group
_posted = 0


def post(direction: str, peer_name: str, args: Any, kwargs: Any, work: Any) -> None:
    """After a process group's `send` or `recv` has returned `work`."""
    global _posted
    group, group_peer = args[0], argument(args, kwargs, 2, peer_name)
    if isinstance(group_peer, int) and isinstance(work, torch.distributed.Work):
        _transfer_of[work] = (direction, torch_compat.group_names().get(group), group_peer)
        _posted += 1
        if _posted == 1:  # Most jobs never get here, and their waits stay cheaper.
            patch_native(torch.distributed.Work, "wait", _wait, gate=True)


def _wait(args: Any, _kwargs: Any) -> Callable[[bool], None] | None:
    transfer = _transfer_of.get(args[0])
    if transfer is None:
        return None
    _awaited.append(transfer)
    return lambda _returned: _awaited.remove(transfer)


def posted() -> int:
    return _posted


def awaited() -> dict[str, Any] | None:
    for direction, group, group_peer in _awaited[:1]:
        return {"direction": direction, "group": group, "group_peer": group_peer}
    return None
