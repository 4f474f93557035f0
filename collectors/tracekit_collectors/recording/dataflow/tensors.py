"""Finds the job's tensors, and marks them in the execution trace. None is kept."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from tracekit_collectors.protocol import dataflow as markers
from tracekit_collectors.recording import settings
from tracekit_collectors.recording.owners import tensors_in, trained_parameters
from tracekit_collectors.torch_api import inspection, torch_compat

_PER_MARKER = 1000  # It is even, since some markers hold pairs.


def mark_tensors(name: str, tensors: Iterable[Any]) -> None:
    with torch_compat.outside_modes():
        plain = [
            tensor for tensor in map(inspection.local_part, tensors) if inspection.has_own_memory(tensor)
        ]
    for first in range(0, max(len(plain), 1), _PER_MARKER):
        inspection.mark(name, *plain[first : first + _PER_MARKER])


def with_gradients(tensors: Iterable[Any]) -> list[Any]:
    """A gradient may be held by torch alone, where Python's collector does not see it."""
    found = list(tensors)
    with torch_compat.outside_modes():
        gradients = [tensor.grad for tensor in found if tensor.is_leaf or tensor.retains_grad]
    return [*found, *(gradient for gradient in gradients if gradient is not None)]


def mark_private_inputs(inputs: Iterable[Any]) -> None:
    """A batch that was made before the steps, as the Trainer's is, and is gone by their end."""
    with torch_compat.outside_modes():
        private = list(filter(_is_private, tensors_in(inputs)))
    mark_tensors(markers.PRIVATE_INPUTS, private)


class Holdings:
    """The tensors that the job holds: after each backward pass, and at the end."""

    def __init__(self) -> None:
        self.models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def mark_gradients(self) -> None:
        trained = {id(parameter): parameter for parameter in trained_parameters()}
        parameters = {id(parameter): parameter for parameter in self._model_parameters()} | trained
        with torch_compat.outside_modes():
            pairs = [(one, one.grad) for one in parameters.values() if one.is_leaf and one.grad is not None]
            pairs = [pair for pair in pairs if all(map(inspection.has_own_memory, pair))]
        mark_tensors(markers.GRADIENTS, (gradient for _, gradient in pairs))
        # An optimizer of master copies may fetch these gradients only when it steps.
        if trained and all(issubclass(type(one), torch.nn.Parameter) for one in trained.values()):
            stray = (tensor for pair in pairs if id(pair[0]) not in trained for tensor in pair)
            mark_tensors(markers.STRAY_GRADIENTS, stray)

    def mark_end(self, tensors: list[Any]) -> None:
        parameters = [*self._model_parameters(), *trained_parameters()]  # `gc.freeze` may hide these.
        alive = with_gradients([*tensors, *parameters])
        mark_tensors(markers.ALIVE, alive)
        mark_tensors(markers.PARAMETERS, parameters)
        mark_tensors(markers.TRAINED, (one for one in trained_parameters() if one.requires_grad))
        states = [getattr(optimizer, "state", {}) for optimizer in list(settings.optimizers)]
        mark_tensors(markers.OPTIMIZER_STATE, tensors_in(states))
        with torch_compat.outside_modes():
            private = list(filter(_is_private, alive))
        mark_tensors(markers.PRIVATE, private)

    def _model_parameters(self) -> Iterator[Any]:
        for model in list(self.models.values()):
            yield from torch.nn.Module.parameters(model)


def _is_private(tensor: Any) -> bool:
    """Whether only torch can write to it. Memory that is shared with NumPy cannot be resized."""
    if not inspection.has_own_memory(tensor):
        return False
    storage = tensor.untyped_storage()
    if tensor.device.type == "cpu" and storage.is_shared():
        return False
    return bool(storage.resizable()) or type(tensor) is torch.nn.Parameter  # as mapped from a checkpoint
