"""The changes that free memory, and what other advice costs in memory."""

import math
import re

from tracekit.findings.remedy import sentences
from tracekit.job.job import Job
from tracekit.job.peak_memory import Fit, fit, inspected_devices
from tracekit.model.allocations import Category, Failure, Origin
from tracekit.model.demand import Demand
from tracekit.summary.allocations import State
from tracekit.text import size

_LEAST_TOLD = 0.01  # of the peak
_COSTS = "The peak rises by about"
_LARGE_SHARE = 0.05  # of the memory in use: a request above it is worth avoiding in itself
_LOSS = re.compile(r"cross_entropy|log_?softmax|nll_?loss", re.IGNORECASE)
_MODEL = (Category.PARAMETERS, Category.GRADIENTS, Category.OPTIMIZER_STATE)


def if_it_fits(job: Job, advice: str, demand: Demand) -> str:
    """The advice with its cost in memory, where that is known; '' if there is no room for it."""
    found = fit(job, demand)
    return "" if not advice or (found and found.overflows) else with_cost(advice, found)


def with_cost(advice: str, found: Fit | None) -> str:
    if found is None or found.extra < _LEAST_TOLD * found.peak or _COSTS in advice:
        return advice
    free = "" if math.isnan(found.free) else f", of the {size(found.free)} that are free"
    return sentences(advice, f"{_COSTS} {size(found.extra)}{free}.")


def copies_of_parameters(job: Job, count: float) -> Demand:
    """For as many more copies of what a rank holds of the parameters; no demand if their size is unknown."""
    held = (one.peak.by_category[Category.PARAMETERS] for one in inspected_devices(job).values())
    return Demand(extra_bytes=count * max(held, default=0))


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
