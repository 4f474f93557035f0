"""Words for what holds a device's memory."""

from collections import Counter

from tracekit.findings.wording import file_and_line
from tracekit.model.allocations import Category, Origin
from tracekit.model.sites import Site
from tracekit.summary.allocations import State
from tracekit.text import size

_SMALLEST_SHARE = 0.01
_MOST_LINES = 3
_WORDS = {
    Category.UNKNOWN: "without a stack (as when allocated before the recording)",
    Category.BACKWARD: "of gradients and backward's temporaries",
    Category.COMMUNICATION: "of communication buffers",
    Category.OTHER: "of other tensors",
}


def place_text(origin: Origin) -> str:
    """` in OPERATOR at FILE:LINE`, as far as they are known."""
    operator = f" in `{origin.operator}`" if origin.operator else ""
    return operator + (f" at {file_and_line(origin.line)}" if origin.line.line else "")


def categories_text(state: State) -> str:
    parts = [
        f"{size(count)} {_WORDS.get(category, f'of {category.value}')}"
        for category, count in state.by_category.most_common()
        if count >= _SMALLEST_SHARE * state.used_bytes
    ]
    return ", ".join(parts) or "nothing"


def lines_text(state: State) -> str:
    """A sentence on the lines that hold most; empty if none is known."""
    sizes: Counter[Site] = Counter()
    for holder in state.holders:
        sizes[holder.origin.line] += holder.size_bytes
    parts = [
        f"{file_and_line(site)} ({size(count)})"
        for site, count in sizes.most_common()
        if site.line and count >= _SMALLEST_SHARE * state.used_bytes
    ]
    return f"Known lines that hold most: {', '.join(parts[:_MOST_LINES])}." if parts else ""
