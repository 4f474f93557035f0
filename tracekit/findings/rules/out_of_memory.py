"""An allocation that found no memory: where, what held the memory, and what would make it fit.

These findings come from memory snapshots. `ran_out.py` gives the same for a job under `collect`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tracekit.findings.advice.memory import smallest_change
from tracekit.findings.finding import OUT_OF_MEMORY, Finding
from tracekit.findings.memory_wording import categories_text, lines_text, place_text
from tracekit.findings.remedy import Advice, Choice, sentences
from tracekit.job.account.user_lines import LineTime
from tracekit.model.allocations import Origin
from tracekit.summary.allocations import DeviceMemory, RanOut
from tracekit.text import plural, rank_list, size

# Of the reserved memory. A healthy allocator leaves a few percent unused, and winning those back would
# only move the failure to one of the next allocations.
_FRAGMENTED_SHARE = 0.05
_EXPANDABLE = Choice("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True", None)


class Allocator(NamedTuple):
    is_expandable: bool
    private_unused_bytes: int


def findings(by_rank: Mapping[int, Sequence[DeviceMemory]]) -> list[Finding]:
    """One for each place and cause. It describes the rank that lacked most."""
    alike: dict[tuple[Origin, str, bool], list[tuple[int, Allocator, RanOut]]] = defaultdict(list)
    for rank, devices in by_rank.items():
        for memory in devices:
            if (out := memory.ran_out) is not None:
                allocator = Allocator(memory.is_expandable, memory.private_unused_bytes)
                key = out.failure.origin, cause_of(allocator, out), bool(out.later_allocations)
                alike[key].append((rank, allocator, out))
    found = []
    for (origin, cause, went_on), cases in sorted(alike.items(), key=lambda item: item[0][2]):
        cases.sort(key=lambda case: -_lacking_bytes(case[2]))
        ranks = list(dict.fromkeys(rank for rank, _, _ in cases))
        rank, allocator, out = cases[0]
        who = f"rank {rank}" if len(ranks) > 1 else "it"
        asked, free = size(out.failure.asked_bytes, 2), size(out.failure.free_bytes, 2)
        found.append(
            Finding(
                kind=OUT_OF_MEMORY,
                cause=cause,
                ranks=ranks,
                title=f"{rank_list(ranks).capitalize()} ran out of memory{place_text(origin)}"
                f"{', and went on' if went_on else ''}: {who} asked for {asked} with {free} free",
                evidence=_evidence(allocator, out, cause),
                advice=advice(out, cause),
                sites=(LineTime(origin.line, 0),) if origin.line.line else (),
            )
        )
    return found


def _lacking_bytes(out: RanOut) -> int:
    return out.failure.needed_bytes - out.failure.free_bytes


def cause_of(allocator: Allocator, out: RanOut) -> str:
    if _lacking_bytes(out) <= 0:
        return "limit"
    unused = out.state.unused_bytes - allocator.private_unused_bytes
    is_fragmented = unused >= max(_lacking_bytes(out), _FRAGMENTED_SHARE * out.state.reserved_bytes)
    return "fragmentation" if is_fragmented and not allocator.is_expandable else "full"


def _evidence(allocator: Allocator, out: RanOut, cause: str) -> str:
    state, later = out.state, out.later_allocations
    return sentences(
        f"{size(state.used_bytes)} of the {size(state.reserved_bytes)} reserved were in use: "
        f"{categories_text(state)}.",
        lines_text(state),
        remark(allocator, out, cause),
        f"{plural(later, 'allocation')} followed, so the error was caught." if later else "",
    )


def remark(allocator: Allocator, out: RanOut, cause: str) -> str:
    """Why it is that cause, and no other."""
    if cause == "fragmentation":
        return f"Another {size(out.state.unused_bytes)} were reserved and unused, but not in one piece."
    if cause == "limit":
        return "The device had room for the request."
    if allocator.private_unused_bytes:
        return f"Private pools, as of CUDA graphs, keep {size(allocator.private_unused_bytes)} unused."
    if allocator.is_expandable:
        return ""
    return f"Only {size(out.state.unused_bytes)} were unused, so fragmentation is not the cause."


def advice(out: RanOut, cause: str, replicas: int = 1) -> str:
    if cause == "fragmentation":
        text = Advice(f"Set {_EXPANDABLE.setting}={_EXPANDABLE.value}, so that the unused memory can serve.")
        text.choices = (_EXPANDABLE,)
        return text
    if cause == "limit":
        return (
            "Raise the limit of `torch.cuda.set_per_process_memory_fraction`. If there is none, look for "
            "another process that shares the GPU."
        )
    return (
        f"{smallest_change(out.state, out.failure, replicas)}. This allocation lacked "
        f"{size(_lacking_bytes(out))}; the rest of the step did not run, and may need more."
    )
