"""A control for every option of `tracekit whatif`."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import streamlit as st

from tracekit.errors import TracekitError
from tracekit.replay.rewrites.schedules import SCHEDULES
from tracekit.text import numbers
from tracekit_app import url

_AS_RECORDED = "as recorded"
_USUAL_SPEEDUP = 2  # for a pattern whose factor is left empty
_OWNERS = "Any of `dtensor`, `fsdp`, `optimizer`, `ddp`, `autograd`, `python`, `gc` and the other owners."
_KINDS = "Any of `unused_compute`, `repeated_compute`, `padding` and `all_padding`."
_BANDWIDTH = (
    "The `busbw` of nccl-tests, for the data-parallel collectives. It is needed only if the job would cross "
    "between nodes and the recorded one does not."
)


def as_number(label: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise TracekitError(f"{label}: `{text}` is not a number. Write it like 1.5.") from None


def _whole_number(label: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise TracekitError(f"{label}: `{text}` is not a whole number. Write it like 8.") from None


def _ranks(label: str, text: str) -> tuple[int, ...]:
    return tuple(numbers(label, text.strip(", ")) or ())


def _word(label: str, text: str) -> str:
    return text.lower()


def _words(label: str, text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


@dataclass(frozen=True)
class Control:
    option: str  # the argument of `Run.whatif`
    name: str  # in the URL
    label: str
    parse: Callable[[str, str], Any] | None = None  # is given the label and the text; None for a switch
    example: str = ""  # short enough for a narrow box
    hint: str | None = None


COLUMNS = {
    "Faster parts": (
        Control("compute_speedup", "compute", "Compute speed", as_number, "2 for twice as fast"),
        Control("comm_speedup", "comm", "Transfer speed", as_number, "2 for twice as fast"),
        Control("on_ranks", "on", "Only on these ranks", _ranks, "Such as 1,3"),
    ),
    "Faults removed": (
        Control("fix_rank", "fix", "Ranks to fix", _ranks, "Such as 1,3", "They behave as their peers do."),
        Control("no_host_time", "owners", "No host time in", _words, "Such as optimizer", _OWNERS),
        Control("remove", "remove", "Needless work removed", _words, "Such as padding", _KINDS),
        Control("no_host_overhead", "no_host", "Launching takes no time"),
        Control("no_data_loading", "no_data", "Batches are ready at once"),
        Control("hide_copies", "hide_copies", "Copies overlap with compute"),
        Control("even_work", "even_work", "Work is spread evenly"),
        Control("balance_stages", "balance", "Stages have equal work"),
    ),
    "Gradients and shards": (
        Control("bucket_mb", "bucket_mb", "DDP bucket size, MiB", as_number, _AS_RECORDED),
        Control("prefetch", "prefetch", "FSDP units gathered ahead", _whole_number, _AS_RECORDED),
        Control("shard", "shard", "Sharded over the replicas", _word, "optimizer or all"),
        Control("sync_once", "sync_once", "Reduce once per step"),
        Control("keep_unsharded", "keep_unsharded", "Keep parameters unsharded"),
    ),
    "Scale and pipeline": (
        Control("batch_scale", "batch_scale", "Batch size, times", as_number, "2 for twice as large"),
        Control("recompute", "recompute", "Recomputation", _word, "on or off"),
        Control("data_parallel", "data_parallel", "Data-parallel size", _whole_number, _AS_RECORDED),
        Control("bandwidth", "bandwidth", "Bus bandwidth, GB/s", as_number, _AS_RECORDED, _BANDWIDTH),
        Control("microbatches", "microbatches", "Microbatches", _whole_number, _AS_RECORDED),
    ),
}

LABELS = {control.option: control.label for controls in COLUMNS.values() for control in controls}
LABELS |= {"speedup": "Names", "schedule": "Schedule"}


def chosen_options() -> dict[str, Any]:
    """The arguments of `Run.whatif` that are set, all hashable: `speedup` holds pairs in place of a dict."""
    columns = st.columns(len(COLUMNS), gap="medium")
    entered: dict[Control, str] = {}
    for column, (title, controls) in zip(columns, COLUMNS.items(), strict=True):
        with column:
            st.caption(title)
            entered |= {control: _entered(control) for control in controls}
    with columns[0]:
        patterns = _patterns()
    with columns[-1]:
        schedule = url.choice("Schedule", "schedule", [_AS_RECORDED, *SCHEDULES])

    # Parsed only now, so that a mistake in one control does not keep the others from being drawn.
    options = {
        control.option: control.parse(control.label, text) if control.parse else True
        for control, text in entered.items()
        if text
    }
    if patterns:
        options["speedup"] = tuple(
            (pattern, as_number("Their speed", by) if by else _USUAL_SPEEDUP) for pattern, by in patterns
        )
    if schedule != _AS_RECORDED:
        options["schedule"] = schedule
    return options


def _entered(control: Control) -> str:
    if control.parse:
        return url.text(control.label, control.name, control.example, control.hint)
    return "on" if url.switch(control.label, control.name) else ""


def _patterns() -> list[tuple[str, str]]:
    """Each pattern with the text of its factor. Filling one row brings another."""
    found = []
    for number in count(1):
        suffix = str(number) if number > 1 else ""
        hint = "A regular expression over the names of kernels, operators and annotations."
        pattern = url.text(f"Names {suffix}".strip(), f"pattern{suffix}", "Such as gemm", hint)
        by = url.text(f"Their speed {suffix}".strip(), f"by{suffix}", str(_USUAL_SPEEDUP))
        if pattern:
            found.append((pattern, by))
        elif f"pattern{number + 1}" not in st.query_params:
            break
    return found
