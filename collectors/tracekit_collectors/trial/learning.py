"""Evidence of what a rank learns: its losses, batches, optimizer settings and parameters.

While steps are timed, it only copies each loss where that lies, and notes the learning rates. Nothing is read
from the device until the last step is over.
"""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable
from typing import Any

import torch

from tracekit_collectors.protocol.trial import EARLY_STEP
from tracekit_collectors.recording import frameworks, settings
from tracekit_collectors.recording.owners import tensors_in
from tracekit_collectors.torch_api import inspection, torch_compat
from tracekit_collectors.torch_api.devices import capturing_graph, gpus_in_use
from tracekit_collectors.torch_api.patching import argument

_SAMPLED_ELEMENTS = 8192  # of all parameters together
_LEAST_PER_TENSOR = 8
_CHUNK_BYTES = 1 << 22  # A checksum works on this much at a time, so that it needs little memory.
_HYPERPARAMETERS = ("weight_decay", "betas", "momentum", "eps", "nesterov", "amsgrad")
_HALF_TYPES = (torch.float16, torch.bfloat16)


class Learning:
    def __init__(self) -> None:
        self._losses: list[list[Any]] = [[]]  # by step
        self._rates: list[list[float]] = []
        self._unscaled: Any = None
        self._models: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self._depth = 0
        self._first_model: int | None = None  # the `id` of the first that this step gave a batch to
        self._batches: list[dict[str, int]] = []
        self._batch = {"samples": 0, "elements": 0, "tokens": 0}
        self._first_batch: str | None = None  # a digest
        self._in_this_pass: set[str] = set()
        self._half_precision = False
        self._early: list[list[float]] | None = None

    def scaling(self, args: Any, kwargs: Any) -> None:
        """A GradScaler multiplies the loss by a factor that is no part of the training."""
        self._unscaled = _copies([argument(args, kwargs, 1, "outputs")])

    def backward_begins(self, args: Any, kwargs: Any) -> None:
        """With the arguments of the engine's `run_backward`."""
        is_part_of_the_loss = argument(args, kwargs, 4, "create_graph") and not kwargs.get("accumulate_grad")
        if (
            is_part_of_the_loss
            or torch_compat.inside_backward()
            or torch_compat.compiler_is_deriving_a_graph()
        ):
            return
        self._losses[-1] += self._unscaled or _copies(argument(args, kwargs, 1, "tensors"))
        self._unscaled = None
        self._in_this_pass.clear()

    def module_called(self, args: Any, kwargs: Any) -> Callable[[bool], None]:
        """Only in the first steps, which are never timed."""
        self._half_precision |= any(map(torch.is_autocast_enabled, ("cuda", "cpu", "xpu")))
        is_model = not self._depth and next(args[0].parameters(), None) is not None
        if is_model and not torch_compat.inside_backward() and type(args[0]).__hash__ is not None:
            self._models[args[0]] = None
            if torch.is_grad_enabled() and self._first_model in (None, id(args[0])):
                self._count_batch(args[0], [*args[1:], *kwargs.values()])
        self._depth += 1
        return self._module_returned

    def _module_returned(self, _returned: bool) -> None:
        self._depth -= 1

    def _count_batch(self, model: Any, inputs: list[Any]) -> None:
        with torch_compat.outside_modes():
            tensors = map(inspection.local_part, tensors_in(inputs))
            batch = next((one for one in tensors if _is_readable(one) and one.dim()), None)
            if batch is None or batch.requires_grad:  # A later pipeline stage gets activations.
                return
            digest = _digest(_sample(batch, _SAMPLED_ELEMENTS))
            if digest in self._in_this_pass:  # The model is run twice on one batch.
                return
            self._in_this_pass.add(digest)
            self._first_model, self._first_batch = id(model), self._first_batch or digest
            self._batch["samples"] += batch.shape[0]
            self._batch["elements"] += batch.numel()
            if batch.dim() == 2 and batch.dtype in (torch.int64, torch.int32):
                self._batch["tokens"] += batch.numel()

    def step_ended(self) -> None:
        self._losses.append([])
        self._rates.append([group.get("lr") for group in _groups()])  # type: ignore[misc]
        if len(self._rates) <= EARLY_STEP:
            self._batches.append(self._batch)
            self._batch, self._first_model = dict.fromkeys(self._batch, 0), None
        if len(self._rates) == EARLY_STEP and not capturing_graph():
            self._early = _samples(self._parameters())

    def evidence(self, with_parameters: bool) -> dict[str, Any]:
        parameters = self._parameters()
        with torch_compat.outside_modes():
            losses = [sum(map(float, step)) if step else None for step in self._losses[:-1]]
            checksum = _digest([_checksum(one) for one in parameters]) if with_parameters else None
        uses_tf32 = bool(gpus_in_use()) and torch_compat.tf32_is_allowed()[0]
        return {
            "losses": losses,
            "learning_rates": [sorted({one for one in step if _is_plain(one)}) for step in self._rates],
            "hyperparameters": _hyperparameters(),
            "batches": self._batches,
            "first_batch": self._first_batch,
            "replicas": frameworks.layout_of_ddp(None).get("data"),
            "half_precision": self._half_precision
            or uses_tf32
            or any(one.dtype in _HALF_TYPES for one in parameters),
            "sizes": [one.numel() for one in parameters],
            "early_parameters": self._early,
            "parameters": _samples(parameters) if with_parameters else None,
            "checksum": checksum if parameters else None,
        }

    def _parameters(self) -> list[Any]:
        """This rank's part of the models' parameters, and of those that only an optimizer has."""
        of_models = (one for model in list(self._models) for one in model.parameters())
        of_optimizers = (one for group in _groups() for one in group["params"])
        distinct = {id(one): one for source in (of_models, of_optimizers) for one in source}
        with torch_compat.outside_modes():
            parts = map(inspection.local_part, distinct.values())
            return [part.detach() for part in parts if _is_readable(part)]


def _groups() -> list[dict[str, Any]]:
    return [group for optimizer in list(settings.optimizers) for group in optimizer.param_groups]


def _is_plain(value: Any) -> bool:
    return isinstance(value, (int, float))


def _hyperparameters() -> dict[str, list[float]]:
    """The distinct values of each, over all groups."""
    found: dict[str, set[float]] = {}
    for group in _groups():
        for name in _HYPERPARAMETERS:
            values = group.get(name)
            for value in filter(_is_plain, values if isinstance(values, (tuple, list)) else [values]):
                found.setdefault(name, set()).add(float(value))  # type: ignore[arg-type]
    return {name: sorted(values) for name, values in found.items()}


def _is_readable(tensor: Any) -> bool:
    """FSDP frees the storage of the parameters that it has gathered."""
    if not inspection.has_own_memory(tensor) or capturing_graph() or inspection.inside_function_transform():
        return False
    return bool(tensor.numel() and tensor.untyped_storage().size() and not tensor.is_quantized)


def _copies(roots: Any) -> list[Any]:
    """Of the scalars. The script may go on to change its loss in place."""
    with torch_compat.outside_modes():
        parts = map(inspection.local_part, tensors_in(roots))
        return [part.detach().clone() for part in parts if _is_readable(part) and part.numel() == 1]


def _samples(parameters: list[Any]) -> list[list[float]]:
    count = max(_SAMPLED_ELEMENTS // max(len(parameters), 1), _LEAST_PER_TENSOR)
    with torch_compat.outside_modes():
        return [_sample(one, count) for one in parameters]


def _sample(tensor: Any, count: int) -> list[float]:
    """Evenly spread elements, whatever the memory format. An odd stride does not keep to one column."""
    positions = torch.arange(0, tensor.numel(), tensor.numel() // count | 1, device=tensor.device)
    return list(tensor.detach().take(positions).cpu().real.double().tolist())


def _checksum(tensor: Any) -> list[int]:
    """Exact, and of every element."""
    raw = tensor.contiguous().reshape(-1).view(torch.uint8)
    word = torch.int32 if tensor.element_size() >= 4 else torch.uint8
    return [int(chunk.view(word).sum(dtype=torch.int64)) for chunk in raw.split(_CHUNK_BYTES)]


def _digest(numbers: Any) -> str:
    return hashlib.blake2b(repr(numbers).encode(), digest_size=8).hexdigest()
