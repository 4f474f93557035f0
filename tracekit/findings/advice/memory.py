"""The changes that free memory."""

import math
import re

from tracekit.model.allocations import Category, Failure, Origin
from tracekit.summary.allocations import State
from tracekit.text import size

_LARGE_SHARE = 0.05  # of the memory in use: a request above it is worth avoiding in itself
_LOSS = re.compile(r"cross_entropy|log_?softmax|nll_?loss", re.IGNORECASE)
_MODEL = (Category.PARAMETERS, Category.GRADIENTS, Category.OPTIMIZER_STATE)


def smallest_change(state: State, failure: Failure, ranks: int = 1) -> str:
    """The narrowest change that frees what an allocation lacked, as a sentence without its full stop.

    `ranks` are the data-parallel ranks that each hold the whole model.
    """
    held, lacking = state.by_category, failure.needed_bytes - failure.free_bytes
    category, asked = failure.origin.category, failure.asked_bytes
    if failure.free_bytes + state.reserved_bytes < asked and not _is_loss(failure.origin):
        return "This one tensor is larger than all the memory that the job had. Check its shape, or split it"
    if _is_loss(failure.origin) and asked >= _LARGE_SHARE * state.used_bytes:
        return (
            "Use a fused linear cross-entropy, or compute the logits and the loss in checkpointed chunks of "
            f"tokens, so that no tensor of {size(asked, 2)} is needed"
        )
    if category == Category.TEMPORARIES:
        return "Give the optimizer `fused=True` or `foreach=False`, which need less memory for temporaries"
    if category == Category.OPTIMIZER_STATE or (category in _MODEL and held[Category.ACTIVATIONS] < lacking):
        return _sharding(state, lacking, ranks)
    with_batch = held[Category.ACTIVATIONS] + (asked if category == Category.ACTIVATIONS else 0)
    if with_batch > lacking:
        return (
            f"Make the microbatch at least {math.ceil(100 * lacking / with_batch)}% smaller and accumulate "
            "gradients, or checkpoint more of the activations"
        )
    if sum(held[one] for one in _MODEL) > state.used_bytes / 2:
        return _sharding(state, lacking, ranks)
    if held[Category.UNKNOWN] > state.used_bytes / 2:
        return (
            "To see what holds the memory, call `torch.cuda.memory._record_memory_history()` before the "
            "model is built"
        )
    return "Release or shrink the tensors of the lines that hold most"


def _sharding(state: State, lacking: int, ranks: int) -> str:
    held, spared = state.by_category, 1 - 1 / ranks
    if (freed := spared * held[Category.OPTIMIZER_STATE]) >= max(lacking, 1):
        return (
            f"Shard the optimizer state over the {ranks:,} ranks (`ZeroRedundancyOptimizer`, or ZeRO "
            f"stage 1), which frees {size(freed)}"
        )
    if (freed := spared * sum(held[one] for one in _MODEL)) >= max(lacking, 1):
        return (
            f"Shard the parameters, gradients and optimizer state over the {ranks:,} ranks (FSDP, or ZeRO "
            f"stage 3), which frees about {size(freed)}"
        )
    return "Shard the parameters and the optimizer state over more GPUs (FSDP or ZeRO)"


def _is_loss(origin: Origin) -> bool:
    return bool(_LOSS.search(origin.operator))
