"""An allocation that found no memory: where, what held the memory, and what would make it fit."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tracekit.findings.finding import Finding
from tracekit.findings.memory_wording import categories_text, lines_text, place_text
from tracekit.job.account.user_lines import LineTime
from tracekit.model.allocations import Category, Origin
from tracekit.summary.allocations import DeviceMemory, RanOut
from tracekit.text import plural, rank_list, size

# Of the reserved memory. A healthy allocator leaves a few percent unused, and winning those back would
# only move the failure to one of the next allocations.
_FRAGMENTED_SHARE = 0.05
_LARGE_SHARE = 0.05  # of the memory in use: a request above it is worth avoiding in itself
_LOSS = re.compile(r"cross_entropy|log_?softmax|nll_?loss", re.IGNORECASE)
_SHARD = "Shard the parameters and the optimizer state over more GPUs (FSDP or ZeRO)"


def findings(by_rank: Mapping[int, Sequence[DeviceMemory]]) -> list[Finding]:
    """One for each place and cause. It describes the rank that lacked most."""
    alike: dict[tuple[Origin, str, bool], list[tuple[int, DeviceMemory, RanOut]]] = defaultdict(list)
    for rank, devices in by_rank.items():
        for memory in devices:
            if (out := memory.ran_out) is not None:
                key = out.failure.origin, _cause(memory, out), bool(out.later_allocations)
                alike[key].append((rank, memory, out))
    found = []
    for (origin, cause, went_on), cases in sorted(alike.items(), key=lambda item: item[0][2]):
        cases.sort(key=lambda case: -_lacking_bytes(case[2]))
        ranks = list(dict.fromkeys(rank for rank, _, _ in cases))
        rank, memory, out = cases[0]
        who = f"rank {rank}" if len(ranks) > 1 else "it"
        asked, free = size(out.failure.asked_bytes, 2), size(out.failure.free_bytes, 2)
        found.append(
            Finding(
                kind="out_of_memory",
                cause=cause,
                ranks=ranks,
                title=f"{rank_list(ranks).capitalize()} ran out of memory{place_text(origin)}"
                f"{', and went on' if went_on else ''}: {who} asked for {asked} with {free} free",
                evidence=_evidence(memory, out, cause),
                advice=_advice(out, cause),
                sites=(LineTime(origin.line, 0),) if origin.line.line else (),
            )
        )
    return found


def _lacking_bytes(out: RanOut) -> int:
    return out.failure.needed_bytes - out.failure.free_bytes


def _cause(memory: DeviceMemory, out: RanOut) -> str:
    if _lacking_bytes(out) <= 0:
        return "limit"
    unused = out.state.unused_bytes - memory.private_unused_bytes
    is_fragmented = unused >= max(_lacking_bytes(out), _FRAGMENTED_SHARE * out.state.reserved_bytes)
    return "fragmentation" if is_fragmented and not memory.is_expandable else "full"


def _evidence(memory: DeviceMemory, out: RanOut, cause: str) -> str:
    state = out.state
    sentences = [
        f"{size(state.used_bytes)} of the {size(state.reserved_bytes)} reserved were in use: "
        f"{categories_text(state)}.",
        lines_text(state),
    ]
    if cause == "fragmentation":
        sentences.append(f"The other {size(state.unused_bytes)} were unused, but not in one piece.")
    elif cause == "limit":
        sentences.append("The device had room for the request.")
    elif memory.private_unused_bytes:
        sentences.append(
            f"Private pools, as of CUDA graphs, keep {size(memory.private_unused_bytes)} unused."
        )
    elif not memory.is_expandable:
        sentences.append(f"Only {size(state.unused_bytes)} were unused, so fragmentation is not the cause.")
    if out.later_allocations:
        sentences.append(f"{plural(out.later_allocations, 'allocation')} followed, so the error was caught.")
    return " ".join(filter(None, sentences))


def _advice(out: RanOut, cause: str) -> str:
    if cause == "fragmentation":
        return "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, so that the unused memory can serve."
    if cause == "limit":
        return (
            "Raise the limit of `torch.cuda.set_per_process_memory_fraction`. If there is none, look for "
            "another process that shares the GPU."
        )
    return (
        f"{_change(out)}. This allocation lacked {size(_lacking_bytes(out))}; "
        "the rest of the step did not run, and may need more."
    )


def _change(out: RanOut) -> str:
    """The narrowest change that frees what was lacking."""
    failure, held, lacking = out.failure, out.state.by_category, _lacking_bytes(out)
    category = failure.origin.category
    if failure.free_bytes + out.state.reserved_bytes < failure.asked_bytes and not _is_loss(failure.origin):
        return "This one tensor is larger than all the memory that the job had. Check its shape, or split it"
    if _is_loss(failure.origin) and failure.asked_bytes >= _LARGE_SHARE * out.state.used_bytes:
        return (
            "Use a fused linear cross-entropy, or compute the logits and the loss in checkpointed chunks of "
            f"tokens, so that no tensor of {size(failure.asked_bytes, 2)} is needed"
        )
    if category == Category.TEMPORARIES:
        return "Give the optimizer `fused=True` or `foreach=False`, which need less memory for temporaries"
    if category in (Category.PARAMETERS, Category.OPTIMIZER_STATE) and held[Category.ACTIVATIONS] < lacking:
        return _SHARD
    with_batch = held[Category.ACTIVATIONS] + (failure.asked_bytes if category == Category.ACTIVATIONS else 0)
    if with_batch > lacking:
        return (
            f"Make the microbatch at least {math.ceil(100 * lacking / with_batch)}% smaller and accumulate "
            "gradients, or checkpoint more of the activations"
        )
    if held[Category.PARAMETERS] + held[Category.OPTIMIZER_STATE] > out.state.used_bytes / 2:
        return _SHARD
    if held[Category.UNKNOWN] > out.state.used_bytes / 2:
        return (
            "To see what holds the memory, call `torch.cuda.memory._record_memory_history()` before the "
            "model is built"
        )
    return "Release or shrink the tensors of the lines that hold most"


def _is_loss(origin: Origin) -> bool:
    return bool(_LOSS.search(origin.operator))
