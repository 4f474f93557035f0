"""What held the memory when an allocation failed under `collect`, and what would have made it fit."""

import math
from dataclasses import replace

from tracekit.findings.advice import keeping
from tracekit.findings.advice.memory import smallest_change
from tracekit.findings.remedy import sentences
from tracekit.findings.rules import out_of_memory
from tracekit.model.allocations import Category, Failure, Origin
from tracekit.read.memory_log import Overrun
from tracekit.summary.allocations import Holder, RanOut, State
from tracekit.text import size
from tracekit_collectors.protocol.memory_log import HOST, WORKERS

LESS_ON_HOST = "Hold less in memory at once, use fewer loader workers, or give the job more memory."
_LESS_ON_GPU = "Leave more of the GPU free: use a smaller microbatch, or end other processes on it."
_LESS_IN_WORKER = "Load less for each sample or batch, or lower the loader's `prefetch_factor`."
_LARGE_SHARE = 0.2  # of the memory in use
_USUAL_STEPS = 3  # By then a job has made its optimizer's state, and its steps take the same.
_CATEGORIES = {category.value: category for category in Category}


def state_at(overrun: Overrun) -> State:
    """What Python cannot reach on a GPU is autograd's. On the host it is mostly the program itself."""
    sizes = {_CATEGORIES.get(owner, Category.OTHER): count for owner, count in overrun.owners.items()}
    reached = sum(sizes.values())
    used = max((overrun.used_bytes or 0) - overrun.private_bytes, reached)
    saved = used - reached
    if overrun.place == HOST:
        saved = min(overrun.census.saved_on_host_bytes if overrun.census else 0, saved)
    sizes[Category.ACTIVATIONS] = sizes.get(Category.ACTIVATIONS, 0) + saved
    holders = [Holder(Origin(category), 0, count) for category, count in sizes.items() if count]
    return State(math.nan, used, used + overrun.unused_bytes + overrun.private_bytes, holders)


def explained(overrun: Overrun, state: State, origin: Origin, world_size: int) -> tuple[str, str, str]:
    """The cause, a remark and the advice, for a job in which nothing piles up."""
    if overrun.place == WORKERS:
        return "full", "", _LESS_IN_WORKER
    if overrun.asked_bytes is None or overrun.free_bytes is None:
        advice = LESS_ON_HOST if overrun.place == HOST else _LESS_ON_GPU
        return "full", "The error does not tell the size asked for.", advice
    failure = Failure(0, overrun.asked_bytes, overrun.asked_bytes, overrun.free_bytes, origin)
    replicas = world_size if Category.COMMUNICATION.value in overrun.owners else 1  # as under DDP
    on_place = _on_host if overrun.place == HOST else _on_gpu
    cause, remark, advice = on_place(overrun, RanOut(failure, state, later_allocations=0), replicas)
    if cause == "fragmentation":
        return cause, remark, advice
    return cause, remark, sentences(_what_stands_out(overrun, state, origin), advice)


def _on_host(overrun: Overrun, out: RanOut, replicas: int) -> tuple[str, str, str]:
    """The room is known only from after the failure, when the line's other temporaries had been freed."""
    failure, state = out.failure, out.state
    remark = "The limit is the process's `ulimit`." if overrun.is_ulimit else ""
    if failure.free_bytes >= failure.asked_bytes:
        freed = failure.free_bytes
        remark = sentences(remark, f"The line's temporaries had taken up to {size(freed)} more.")
        holders = [*state.holders, Holder(Origin(Category.ACTIVATIONS), 0, freed)]
        state = State(math.nan, state.used_bytes + freed, state.used_bytes + freed, holders)
        change = smallest_change(state, replace(failure, free_bytes=0), replicas)
        return "full", remark, f"{change}. The rest of the step did not run, and may need more."
    of_training = sum(state.by_category.values()) - state.by_category[Category.OTHER] + failure.asked_bytes
    if of_training < _LARGE_SHARE * state.used_bytes:
        return "full", remark, LESS_ON_HOST
    return "full", remark, out_of_memory.advice(out, "full", replicas)


def _on_gpu(overrun: Overrun, out: RanOut, replicas: int) -> tuple[str, str, str]:
    allocator = out_of_memory.Allocator(overrun.is_expandable, overrun.private_bytes)
    cause = out_of_memory.cause_of(allocator, out)
    if cause != "limit" or overrun.allowed_bytes is None:
        return cause, out_of_memory.remark(allocator, out, cause), out_of_memory.advice(out, cause, replicas)
    allowed_room = max(overrun.allowed_bytes - out.state.reserved_bytes, 0)
    within = replace(out.failure, free_bytes=min(allowed_room, out.failure.asked_bytes - 1))
    advice = sentences(
        out_of_memory.advice(replace(out, failure=within), "full", replicas),
        "Or raise the limit of `torch.cuda.set_per_process_memory_fraction`.",
    )
    return cause, f"The device had room, but the job may use only {size(overrun.allowed_bytes)}.", advice


def _what_stands_out(overrun: Overrun, state: State, origin: Origin) -> str:
    """What only a job that was watched can tell: that other steps fitted, and which variable is large."""
    least_bytes = _LARGE_SHARE * state.used_bytes
    holdings = overrun.census.holdings if overrun.census else []
    large = [one for one in holdings if one.grown_in(overrun.place) >= least_bytes and not one.has_graph]
    if large and origin.category == Category.OTHER:
        name = keeping.name_of(max(large, key=lambda one: one.bytes_in(overrun.place)))
        return f"Reduce each part of {name} as it comes, and do not build the whole."
    if overrun.step >= _USUAL_STEPS and (overrun.asked_bytes or 0) >= least_bytes:
        fitted = f"The {overrun.step:,} steps before it fitted"
        return f"{fitted}, so first look for an unusual input, such as a long sequence."
    return ""
