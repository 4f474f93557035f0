"""Which view shows the evidence for a finding."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from tracekit.findings.finding import WHOLE_JOB_KINDS
from tracekit.loaded import Loaded
from tracekit.report.whole_job import hidden_ranks

_KINDS_BY_PAGE = {
    "ranks": ("duplicate_data", "straggler", "uneven_work"),
    "dispatch": (
        "checkpoint",
        "cpu_contention",
        "data_loading",
        "debug_mode",
        "gc_pause",
        "gil_contention",
        "host_bound",
        "host_sync",
        "recompiles",
    ),
    "communication": (
        "exposed_comm",
        "pipeline_bubble",
        "redundant_comm",
        "slow_link",
        "small_collectives",
        "stage_imbalance",
    ),
    "kernels": ("hotspot", "slow_kernel", "math_precision"),
    "operators": ("attention_backend", "recomputation"),
    "source": ("padding", "repeated_compute", "unused_compute"),
    "history": WHOLE_JOB_KINDS,
    "memory": ("exposed_copies", "memory_growth", "out_of_memory"),
}
_PAGES = {kind: page for page, kinds in _KINDS_BY_PAGE.items() for kind in kinds}


class View(NamedTuple):
    page: str
    settings: dict[str, str]  # as they stand in the dashboard's URL


def evidence(run: Loaded, finding: Mapping[Hashable, Any]) -> View:
    """A view in which the finding's ranks stand out. It lifts a filter that would hide them."""
    page = _PAGES.get(finding["kind"], "timeline")
    ranks = finding["ranks"]
    settings = {"rank": str(ranks[0])} if len(ranks) else {}
    if page == "ranks":
        settings["cause"] = "excess"
    if hidden_ranks(run) & set(ranks):
        settings["ranks"] = ""
    return View(page, settings)
