"""The options of DDP and FSDP, and what they do between the microbatches of a step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from tracekit_collectors.protocol.overrides import Place
from tracekit_collectors.runtime.imports import when_imported
from tracekit_collectors.torch_api import torch_compat
from tracekit_collectors.tuning import effects
from tracekit_collectors.tuning.changing import (
    Applier,
    Arguments,
    after_each_step,
    change_arguments,
    here,
    hook,
    passing,
    replace,
)

_FSDP = "torch.distributed.fsdp"
_HYBRID = {"SHARD_GRAD_OP": "_HYBRID_SHARD_ZERO2"}
_ALL_BUT_LAST = "all but the last microbatch of a step"


def _set_argument(name: str, value: Any, arguments: Arguments) -> None:
    if arguments[name] != value:
        effects.applied(name, value, passing(name, value, arguments[name]), here())
        arguments[name] = value


def _of_ddp(name: str, value: Any) -> None:
    change_arguments(DistributedDataParallel, "__init__", partial(_set_argument, name, value))


def _in_fsdp1(change: Callable[[Arguments], None]) -> None:
    when_imported(_FSDP, lambda fsdp: change_arguments(fsdp.FullyShardedDataParallel, "__init__", change))


def _in_fsdp2(change: Callable[[Arguments], Callable[[], Any] | None]) -> None:
    when_imported(torch_compat.fsdp2_module(), lambda fsdp: change_arguments(fsdp, "fully_shard", change))


def _sharding_strategy(name: str, value: str) -> None:
    def change(arguments: Arguments) -> None:
        strategies = torch.distributed.fsdp.ShardingStrategy
        # The hybrid strategies also say which ranks share a shard, so each has its own counterpart.
        counterparts = {None: value, strategies.FULL_SHARD: value, strategies.HYBRID_SHARD: _HYBRID[value]}
        if chosen := counterparts.get(arguments[name]):
            arguments[name] = strategies[chosen]
            effects.applied(name, chosen, f"pass {name}=ShardingStrategy.{chosen}", here())

    _in_fsdp1(change)


def _with_units(begins: Callable[[Any], None]) -> dict[Any, Place]:
    """`begins` gets each FSDP2 unit whose forward pass for training begins. Returns where each was made."""
    units: dict[Any, Place] = {}

    def entered(unit: Any, _: Any) -> None:
        if torch.is_grad_enabled() and not torch_compat.inside_backward():
            begins(unit)

    def change(arguments: Arguments) -> None:
        given = arguments["module"]
        unit = given[0] if isinstance(given, list) else given
        units[unit] = here()
        unit.register_forward_pre_hook(hook(entered))

    _in_fsdp2(change)
    return units


def _prefetch_units(name: str, value: int) -> None:
    order: dict[Any, None] = {}
    places = _with_units(order.setdefault)
    edit = (
        f"give each unit the next {value} to set_modules_to_forward_prefetch, and the previous {value} to "
        "set_modules_to_backward_prefetch"
    )

    def stepped(steps: int) -> None:
        if steps != 1:
            return
        called = list(order)
        inner = {id(module) for unit in called for module in unit.modules() if module is not unit}
        blocks = [unit for unit in called if id(unit) in inner] or called
        for index, unit in enumerate(blocks if len(blocks) > 1 else ()):
            unit.set_modules_to_forward_prefetch(blocks[index + 1 : index + 1 + value])
            unit.set_modules_to_backward_prefetch(blocks[max(index - value, 0) : index][::-1])
            effects.applied(name, value, edit, places[unit])

    after_each_step(stepped)


class _Microbatches:
    """Expects a step to call each module as often as the step before did.

    Where a step has fewer calls, its gradients are not reduced, and the trial fails or learns something else.
    """

    def __init__(self) -> None:
        self._calls: Counter[Any] = Counter()
        self._expected: Counter[Any] = Counter()
        after_each_step(self._stepped)

    def _stepped(self, _: int) -> None:
        if self._calls:  # Another optimizer may just have ended this step.
            self._calls, self._expected = Counter(), self._calls

    def accumulates(self, module: Any) -> bool:
        return self._expected[module] > 1

    def begin(self, module: Any) -> bool:
        """Counts a call, and returns whether it is the step's last."""
        self._calls[module] += 1
        return self._calls[module] >= self._expected[module]


def _sync_each_microbatch(name: str, value: bool) -> None:
    microbatches = _Microbatches()

    def forward(function: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled() or microbatches.begin(model) or not model.require_backward_grad_sync:
            return function(model, *args, **kwargs)
        edit = f"run forward and backward under model.no_sync() in {_ALL_BUT_LAST}"
        effects.applied(name, value, edit, here())
        with model.no_sync():  # DDP decides in the forward pass whether backward reduces.
            return function(model, *args, **kwargs)

    replace(DistributedDataParallel, "forward", forward)


def _only_in_last_microbatch(name: str, value: bool) -> None:
    """For FSDP2's `set_requires_gradient_sync` and `set_reshard_after_backward`."""
    microbatches = _Microbatches()
    edit = f"before this call, call model.set_{name}(is_last), which is False in {_ALL_BUT_LAST}"
    first: list[Any] = []

    def begins(unit: Any) -> None:
        is_last = microbatches.begin(unit)
        if microbatches.accumulates(unit):
            getattr(unit, f"set_{name}")(is_last, recurse=False)
            if not first:  # the outermost
                first.append(unit)
                effects.applied(name, value, edit, here())

    _with_units(begins)


APPLIERS: dict[str, Applier] = {
    "bucket_cap_mb": _of_ddp,
    "find_unused_parameters": _of_ddp,
    "gradient_as_bucket_view": _of_ddp,
    "sync_each_microbatch": _sync_each_microbatch,
    "forward_prefetch": lambda name, value: _in_fsdp1(partial(_set_argument, name, value)),
    "sharding_strategy": _sharding_strategy,
    "reshard_after_forward": lambda name, value: _in_fsdp2(partial(_set_argument, name, value)),
    "prefetch_units": _prefetch_units,
    "requires_gradient_sync": _only_in_last_microbatch,
    "reshard_after_backward": _only_in_last_microbatch,
}
