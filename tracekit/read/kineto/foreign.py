"""Refuses a trace whose work ran on a device, or was recorded by a tool, that tracekit does not know.

Read as it stands, such a file would pass for a run on the CPU, and the host's waits for its work.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tracekit.model.trace import HostCategory, TraceInfo
from tracekit.model.vocabulary.other_tools import ACCELERATORS, TOOLS
from tracekit.read.kineto.dialects import LEGACY_HOST_PID
from tracekit.read.kineto.events import Events
from tracekit.read.limits import Refused
from tracekit.read.rows import Destination
from tracekit.read.tables import RawTrace

# A device runs about one event per operator (one per nine in an MTIA trace). Fewer are a tool's notes.
_LEAST_DEVICE_SHARE = 0.02
_TOOL_KEYS = ("otherData", "metadata")  # where the Chrome format lets a tool describe itself
_HEADER_CHARACTERS = 500  # of each header value, in which a tool's name is looked for


def refuse_if_foreign(raw: RawTrace, info: TraceInfo, events: Events, header: dict[str, Any]) -> None:
    if len(raw.tables[Destination.DEVICE]["start"]):
        return
    source = _first_match(ACCELERATORS, [info.backend, *raw.names])
    if not source and not _has_foreign_rows(raw, events):
        return
    headings = [
        f"{key} {str(value)[:_HEADER_CHARACTERS]}" for key, value in header.items() if key in _TOOL_KEYS
    ]
    clues = [*events.unknown_categories, *events.thread_names.values(), *headings]
    source = source or _first_match(TOOLS, clues) or _first_match(TOOLS, raw.names)
    categories = ", ".join(f"`{category}`" for category in list(events.unknown_categories)[:3])
    unnamed = "another accelerator or profiler"
    if categories:
        unnamed += f" (with events of the category {categories})"
    raise Refused(
        f"it is a trace of {source or unnamed}, whose device events tracekit does not read, so it gives no "
        "verdict. It reads torch.profiler on CUDA, ROCm, XPU or the CPU, and Nsight Systems. "
        "View this file at https://ui.perfetto.dev."
    )


def _has_foreign_rows(raw: RawTrace, events: Events) -> bool:
    """Whether many spans of no known category lie on a process in which PyTorch recorded nothing."""
    if not events.unknown_spans:
        return False
    host = raw.tables[Destination.HOST]
    is_operator = host["category"] <= HostCategory.ANNOTATION
    per_thread = np.bincount(host["thread"][is_operator], minlength=len(raw.threads)).tolist()
    operators = dict.fromkeys((thread.pid for thread in raw.threads), 0)
    for thread, count in zip(raw.threads, per_thread, strict=True):
        operators[thread.pid] += count
    # Spans without a category were filed as operators, as the old autograd profiler means them.
    native = {pid for pid, count in operators.items() if count > events.uncategorised[pid]} | {
        LEGACY_HOST_PID
    }
    if len(operators) == 1 and any(name.startswith("aten::") for name in raw.names):
        native |= operators.keys()
    foreign = sum(count for pid, count in events.unknown_spans.items() if pid not in native)
    return foreign > _LEAST_DEVICE_SHARE * len(host["start"])


def _first_match(patterns: Mapping[str, re.Pattern[str]], texts: Iterable[str]) -> str:
    return next((name for name, pattern in patterns.items() if any(map(pattern.search, texts))), "")
