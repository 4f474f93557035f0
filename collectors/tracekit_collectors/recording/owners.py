"""Who owns each of the job's storages, as its modules, optimizers and frameworks tell. No tensor is kept."""

from __future__ import annotations

import gc
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, compress, starmap
from typing import Any

import torch

from tracekit_collectors.protocol import memory
from tracekit_collectors.protocol.memory import Block
from tracekit_collectors.recording import frameworks, settings
from tracekit_collectors.torch_api import inspection, torch_compat

Owned = tuple[str, str, Any]  # the owner, the module's name, and a tensor or a container of tensors

_DEEPEST = 3  # as in a tuple of arguments that holds a list of lists of tensors
_MOST_ITEMS = 10_000
_SHARD = "ds_tensor"  # DeepSpeed's ZeRO-3 keeps a parameter's own part here.
_MAIN_GRADIENT = "main_grad"  # Megatron accumulates here.


def living_blocks() -> list[Block]:
    """All that Python can reach. What autograd alone holds for backward is not among them."""
    return blocks_among(*living_tensors_and_modules())


def living_tensors_and_modules() -> tuple[list[Any], list[Any]]:
    found = instances_of(torch.Tensor, torch.nn.Module)
    tensors = [one for one in found if issubclass(type(one), torch.Tensor)]
    return tensors, [one for one in found if issubclass(type(one), torch.nn.Module)]


def blocks_among(tensors: Iterable[Any], modules: Iterable[Any]) -> list[Block]:
    with torch_compat.outside_modes():
        named = named_modules([*modules, *settings.ddp_models])  # `gc.freeze` may hide these.
        buffers = ((memory.OTHER, name, inspection.attributes_of(one)[2]) for name, one in named)
        loose = ((memory.OTHER if one.is_leaf else memory.ACTIVATIONS, "", one) for one in tensors)
        owned = chain(weights(named), _optimizer_states(named), gradients(named), buffers, loose)
        return [*blocks_of(owned), *_buckets()]


def named_modules(modules: Iterable[Any]) -> list[tuple[str, Any]]:
    """Each module within these, by its path from the outermost one."""
    # The constructor of one may still be running.
    whole = [one for one in modules if inspection.module_is_built(one)]
    inner = {id(child) for one in whole for child in inspection.attributes_of(one)[3].values()}
    seen: set[Any] = set()
    return [
        pair
        for root in whole
        if id(root) not in inner
        for pair in torch.nn.Module.named_modules(root, seen, type(root).__name__)
    ]


def weights(named: list[tuple[str, Any]]) -> Iterator[Owned]:
    for name, parameter in _parameters(named):
        shard = vars(parameter).get(_SHARD)
        yield memory.PARAMETERS, name, parameter if shard is None else shard
        if shard is not None:
            yield memory.GATHERED, name, parameter


def gradients(named: list[tuple[str, Any]]) -> Iterator[Owned]:
    """With what the frameworks hold, which also changes within a step."""
    for name, parameter in _parameters(named):
        if parameter.is_leaf:
            yield memory.GRADIENTS, name, [parameter.grad, vars(parameter).get(_MAIN_GRADIENT)]
    for owner, tensors in frameworks.held_tensors():
        yield owner, "", tensors
    yield memory.GRADIENTS, "", [one.grad for one in trained_parameters() if one.is_leaf]


def _parameters(named: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Those of the modules, and those that only an optimizer holds, unless they are its master copies."""
    own = {
        id(parameter): (name, parameter)
        for name, module in named
        for parameter in inspection.attributes_of(module)[1].values()
        if parameter is not None
    }
    yield from own.values()
    trained = {id(one): one for one in trained_parameters()}
    has_masters = any(one.requires_grad and key not in trained for key, (_, one) in own.items())
    for key, one in trained.items():
        if key not in own and (issubclass(type(one), torch.nn.Parameter) or not has_masters):
            yield "", one


def _optimizer_states(named: list[tuple[str, Any]]) -> Iterator[Owned]:
    names = {id(parameter): name for name, parameter in _parameters(named)}
    for optimizer in list(settings.optimizers):
        for parameter, state in list(getattr(optimizer, "state", {}).items()):
            yield memory.OPTIMIZER_STATE, names.get(id(parameter), ""), state
    yield memory.OPTIMIZER_STATE, "", [one for one in trained_parameters() if id(one) not in names]


def trained_parameters() -> Iterator[Any]:
    for optimizer in list(settings.optimizers):
        for group in getattr(optimizer, "param_groups", ()):
            yield from group["params"]


def blocks_of(owned: Iterable[Owned]) -> list[Block]:
    """A storage belongs to the first that names it."""
    blocks: dict[tuple[str, int], Block] = {}
    for owner, module, held in owned:
        for tensor in chain.from_iterable(map(inspection.plain_parts, tensors_in([held]))):
            storage, device = tensor.untyped_storage(), device_name(tensor.device)
            # NumPy's memory is not the allocator's, and may be a mapped file of any size.
            is_foreign = device == "cpu" and owner == memory.OTHER and not storage.resizable()
            key = device, inspection.address_of(tensor)
            if is_foreign or key in blocks or not (size := storage.nbytes()) or not key[1]:
                continue
            if 2 * tensor.numel() * tensor.element_size() > size:
                blocks[key] = Block(*key, size, owner, module, tuple(tensor.shape), _type_name(tensor))
            else:  # A flat buffer belongs to no one module.
                blocks[key] = Block(
                    *key, size, owner, "", (size // tensor.element_size(),), _type_name(tensor)
                )
    return list(blocks.values())


def _buckets() -> list[Block]:
    """DDP keeps a copy of all gradients in C++, unless they are views of it."""
    sizes: Counter[tuple[str, str]] = Counter()
    for model in list(settings.ddp_models):
        for parameter in inspection.reduced_parameters(model):
            if not (model.gradient_as_bucket_view and parameter.grad is not None):
                part = inspection.local_part(parameter)
                sizes[device_name(part.device), _type_name(part)] += part.numel() * part.element_size()
    return [
        Block(device, memory.NO_ADDRESS, size, memory.COMMUNICATION, "DDP's buckets", (), dtype)
        for (device, dtype), size in sizes.items()
    ]


def device_name(device: Any) -> str:
    return "cpu" if device.type == "cpu" else f"gpu{device.index or 0}"


def _type_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def tensors_in(values: Iterable[Any], depth: int = _DEEPEST) -> Iterator[Any]:
    """Those among the values, and in their lists, tuples and dicts."""
    for value in values:
        kind = type(value)  # isinstance would wake lazy proxies.
        if issubclass(kind, torch.Tensor):
            yield value
        elif depth and issubclass(kind, dict) and dict.__len__(value) <= _MOST_ITEMS:
            yield from tensors_in(list(dict.values(value)), depth - 1)
        elif depth and issubclass(kind, (list, tuple)) and len(value) <= _MOST_ITEMS:
            yield from tensors_in(value, depth - 1)


def instances_of(*classes: type) -> list[Any]:
    """One call into C makes and drops the list of all objects. Another thread would fail to finish a tuple
    that the list refers to.
    """
    kinds, pending = set(), list(classes)
    while pending:
        kinds.add(kind := pending.pop())
        pending += type.__subclasses__(kind)
    objects: list[Any] = []
    found: list[Any] = []
    fill = map(objects.extend, starmap(gc.get_objects, [()]))
    sift = map(found.append, compress(objects, map(kinds.__contains__, map(type, objects))))
    deque(chain(fill, sift, starmap(objects.clear, [()])), maxlen=0)
    return found
