"""Counts and a hash of what the model is given. The values stay in the process, and only until the end.

They are copied to the host without waiting for the device, and looked at when the inspection is over.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from tracekit_collectors.protocol import dataflow as markers
from tracekit_collectors.recording.owners import tensors_in
from tracekit_collectors.torch_api import inspection, torch_compat
from tracekit_collectors.torch_api.devices import capturing_graph, synchronize_gpus

_MOST_BYTES = 64 << 20  # of all copies together
_MOST_COPIES = 4096
_MOST_POSITIONS = 1 << 20  # in one batch of tokens
_SAMPLED_ELEMENTS = 4096  # of each input, for the hash
_MOST_SAMPLES = 32  # per step
_LEAST_HASHED = 16  # elements
_COPIED_TYPES = (
    torch.bool,
    torch.uint8,
    torch.int32,
    torch.int64,
    torch.half,
    torch.bfloat16,
    torch.float,
    torch.double,
)
_PADDING_MASKS = ("key_padding_mask", "src_key_padding_mask", "tgt_key_padding_mask")  # True means padding.
_ATTENTION_MASKS = ("attention_mask", "decoder_attention_mask")  # Zero means padding.
MASK_NAMES = frozenset({*_PADDING_MASKS, *_ATTENTION_MASKS})


class _Copy(NamedTuple):
    kind: str  # attention_mask, padding_mask, tokens or labels
    step: int
    values: Any
    special: int | None  # `padding_idx` or `ignore_index`
    table: int  # the identity of an embedding's weights


class Batches:
    def __init__(self) -> None:
        self.step = 0
        self._copies: list[_Copy] = []
        self._samples: list[list[Any]] = [[] for _ in range(markers.STEPS)]
        self._bytes = 0
        self._from_device = False  # whether some copies may still be under way
        self._last_mask: tuple[int, ...] | None = None

    def model_called(self, inputs: Iterable[Any]) -> None:
        """Samples the data of a pass that trains."""
        samples = self._samples[self.step]
        if not torch.is_grad_enabled():
            return
        with torch_compat.outside_modes(), _apart_from_the_job():
            for tensor in tensors_in(inputs):
                if len(samples) < _MOST_SAMPLES and _can_copy(tensor) and _is_data(tensor):
                    samples.append(self._to_host(_sample(tensor)))

    def model_returned(self) -> None:
        self._last_mask = None

    def masks_given(self, arguments: Mapping[str, Any]) -> None:
        for name in MASK_NAMES.intersection(arguments):
            mask = arguments[name]
            if issubclass(type(mask), torch.Tensor):
                with torch_compat.outside_modes():
                    identity = tuple(mask.shape) if _can_copy(mask) and mask.dim() == 2 else None
                if identity not in (None, self._last_mask):  # Each layer is given the mask again.
                    self._last_mask = identity
                    self._copy("attention_mask" if name in _ATTENTION_MASKS else "padding_mask", mask)

    def tokens_embedded(self, tokens: Any, table: Any, padding_idx: int | None) -> None:
        self._copy("tokens", tokens, padding_idx, id(table))

    def labels_given(self, labels: Any, ignore_index: int) -> None:
        self.model_called([labels])
        self._copy("labels", labels, ignore_index)

    def _copy(self, kind: str, tensor: Any, special: int | None = None, table: int = 0) -> None:
        with torch_compat.outside_modes():
            if not _can_copy(tensor) or tensor.dim() not in ((1, 2) if kind == "labels" else (2,)):
                return
            size = tensor.numel() * tensor.element_size()
            is_full = len(self._copies) >= _MOST_COPIES or self._bytes + size > _MOST_BYTES
            if is_full or tensor.numel() > _MOST_POSITIONS:
                return
            with _apart_from_the_job():
                values = self._to_host(tensor)
        inspection.mark(markers.BATCH, len(self._copies), tensor)
        self._bytes += size
        self._copies.append(_Copy(kind, self.step, values, special, table))

    def _to_host(self, tensor: Any) -> Any:
        self._from_device |= tensor.is_cuda
        return tensor.detach().to("cpu", non_blocking=True, copy=True)

    def counted(self) -> dict[str, Any]:
        """Members for the notes. It drops the copies."""
        copies, samples, self._copies, self._samples = self._copies, self._samples, [], []
        if self._from_device:
            synchronize_gpus()
        with torch_compat.outside_modes(), torch_compat.operators_unrecorded():
            return {"batches": _counted(copies), "hashes": list(map(_hash, samples))}


@contextmanager
def _apart_from_the_job() -> Iterator[None]:
    """Neither the operators nor the allocations within count as the job's."""
    end_span = torch_compat.open_span(markers.OURS)
    try:
        with torch_compat.operators_unrecorded():
            yield
    finally:
        end_span()


def _can_copy(tensor: Any) -> bool:
    return (
        inspection.has_own_memory(tensor)
        and tensor.numel() > 0
        and tensor.device.type in ("cpu", "cuda")
        and tensor.dtype in _COPIED_TYPES
        and not (capturing_graph() or inspection.inside_function_transform())
    )


def _is_data(tensor: Any) -> bool:
    """Not an activation or a weight. Real images need gradients for a gradient penalty."""
    return bool(tensor.is_leaf) and not isinstance(tensor, torch.nn.Parameter)


def _sample(tensor: Any) -> Any:
    """Evenly spread elements. An odd stride does not keep to one column."""
    stride = tensor.numel() // _SAMPLED_ELEMENTS | 1
    return tensor.detach().take(torch.arange(0, tensor.numel(), stride, device=tensor.device))


def _hash(samples: list[Any]) -> str:
    """Empty if the step gave its model too little to tell two batches apart."""
    if sum(sample.numel() for sample in samples) < _LEAST_HASHED:
        return ""
    digest = hashlib.blake2b(digest_size=8)
    for sample in samples:
        digest.update(bytes(sample.view(torch.uint8).tolist()))
    return digest.hexdigest()


def _counted(copies: list[_Copy]) -> list[dict[str, Any]]:
    counts, tokens = [], None
    last_tokens: dict[int, Any] = {}  # by embedding
    for copy in copies:
        values, kind, extends = copy.values, copy.kind, False
        if kind == "tokens" and _is_positions(values):
            kind, real = "positions", None
        elif kind == "tokens":
            before, tokens = last_tokens.get(copy.table), values
            last_tokens[copy.table] = values
            extends = before is not None and _extends(values, before)
            kind, real = _real_tokens(values, copy.special)
        elif kind == "labels":
            kind, real = "ignore_index", _real_labels(values, copy.special, tokens)
        else:
            real = _real_in_mask(values, is_padding=kind == "padding_mask")
            kind = "mask"
        shape = values.shape if real is None else real.shape
        entry = {"kind": kind, "rows": shape[0], "length": shape[-1], "extends": extends}
        counts.append(entry | _row_lengths(real))
    return counts


def _is_positions(values: Any) -> bool:
    """Each row counts up, or each diagonal is constant, as in T5's table of relative positions."""
    counts_up = values.shape[1] > 1 and bool((values.diff(dim=1) == 1).all())
    is_relative = min(values.shape) > 2 and torch.equal(values[1:, 1:], values[:-1, :-1])
    return bool(counts_up or is_relative)


def _extends(tokens: Any, before: Any) -> bool:
    """Whether each row is the earlier one with one more token."""
    return bool(torch.equal(tokens[:, :-1], before))


def _real_tokens(tokens: Any, padding_idx: int | None) -> tuple[str, Any]:
    if padding_idx is not None and bool((tokens == padding_idx).any()):
        return "padding_idx", tokens != padding_idx
    return "tokens", _before_the_filler(tokens)


def _before_the_filler(tokens: Any) -> Any:
    """All but the run of one token in which most rows end."""
    filler = tokens[:, -1].mode().values
    return (tokens != filler).flip(1).cumsum(1).flip(1) > 0


def _real_labels(labels: Any, ignore_index: int | None, tokens: Any) -> Any:
    """A prompt is ignored too, but later positions attend to it. So only a row's end counts, if filled."""
    if tokens is None or labels.is_floating_point():
        return None
    rows, length = tokens.shape
    if labels.numel() not in (rows * length, rows * (length - 1)) or not labels.numel():
        return None
    real = _before_the_filler(tokens)
    learnt = labels.reshape(rows, -1) != ignore_index
    real[:, : learnt.shape[1]] |= learnt
    return real


def _real_in_mask(mask: Any, *, is_padding: bool) -> Any:
    if mask.is_floating_point() and bool((mask < 0).any()):  # It is added to the scores.
        real = mask == 0
    else:
        real = mask == 0 if is_padding else mask != 0
    is_causal = mask.shape[0] == mask.shape[1] and any(map(real.equal, _triangles(real)))
    return None if is_causal else real


def _triangles(like: Any) -> list[Any]:
    ones = torch.ones_like(like)
    return [ones.tril(), ones.triu(1)]


def _row_lengths(real: Any) -> dict[str, int]:
    """A row reaches from its first real position to its last: what is masked in between is no padding."""
    if real is None or not bool(real.any()):
        return {}
    lengths = ((real.cumsum(1) > 0) & (real.flip(1).cumsum(1).flip(1) > 0)).sum(1)
    return {"longest": int(lengths.max()), "real": int(lengths.sum()), "squares": int(lengths.square().sum())}
