"""Notes who owns the memory at some moments of the inspected steps, since an allocation does not tell."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from tracekit_collectors.protocol import dataflow as markers
from tracekit_collectors.protocol import memory
from tracekit_collectors.protocol.memory import Block
from tracekit_collectors.recording import owners
from tracekit_collectors.recording.dataflow.tensors import mark_tensors
from tracekit_collectors.recording.device_memory import limits_by_device
from tracekit_collectors.torch_api import inspection, torch_compat


class Held:
    def __init__(self) -> None:
        self._moments: list[list[Block]] = []

    def note_gradients(self, models: Iterable[Any]) -> None:
        with torch_compat.outside_modes():
            self._note(owners.blocks_of(owners.gradients(owners.named_modules(models))))

    def note_gradients_of_masters(self) -> None:
        """A framework may make them only for its optimizer's step."""
        with torch_compat.outside_modes():
            masters = [
                one for one in owners.trained_parameters() if type(one) is torch.Tensor and one.is_leaf
            ]
            if masters:
                self._note(owners.blocks_of([(memory.GRADIENTS, "", [one.grad for one in masters])]))

    def note_batch(self, inputs: Iterable[Any]) -> None:
        """It may be older than the steps. A slice of a larger tensor is left out."""
        with torch_compat.outside_modes():
            whole = [one for one in owners.tensors_in(inputs) if _is_whole_data(one)]
            if whole:
                self._note(owners.blocks_of([(memory.ACTIVATIONS, "", whole)]))

    def _note(self, blocks: list[Block]) -> None:
        self._moments.append(blocks)
        inspection.mark(markers.HELD)

    def notes(self, tensors: list[Any], modules: list[Any]) -> dict[str, Any]:
        """At the end, with all that is alive."""
        living = owners.blocks_among(tensors, modules)
        with torch_compat.outside_modes():
            weights = list(owners.weights(owners.named_modules(modules)))
        mark_tensors(markers.WEIGHTS, (tensor for _, _, tensor in weights))
        return {"moments": self._moments, "living": living, "limits": limits_by_device(living)}


def _is_whole_data(tensor: Any) -> bool:
    return bool(
        inspection.has_own_memory(tensor)
        and not tensor.requires_grad
        and tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes()
    )
