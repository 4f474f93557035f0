"""Tensor memory: its peak, what is alive at any moment, its growth over the job; and copies."""

import streamlit as st

from tracekit.loaded import TABLES, Loaded, has_traces, snapshots_of
from tracekit.report.empty_tables import why_empty
from tracekit.report.figures import memory
from tracekit.report.figures.memory_history import over_the_job
from tracekit.report.figures.style import FEW_RANKS
from tracekit.report.peak_text import memory_findings, peak_text
from tracekit_app import blocks, url
from tracekit_app.loading import kept, ranks_shown

_SLIDER_STEPS = 1000
_FINDINGS = 2  # The Overview has all, with their advice.


def show(run: Loaded) -> None:
    is_recorded = has_traces(run) or bool(snapshots_of(run))
    findings = kept(memory_findings, run)
    for finding in findings[:_FINDINGS]:
        st.markdown(blocks.markdown(f"{finding['title']}."))
    # The peak of an early step says little of a job that ran out of memory, or will.
    has_history = bool(findings) and blocks.chart(over_the_job, run)
    if is_recorded:
        _peaks(run)
    if not (has_history or blocks.chart(over_the_job, run) or is_recorded or findings):
        blocks.note("This run has no trace, no memory snapshot and no log of its memory. See the Overview.")
    if has_traces(run):
        _copies(run)


def _peaks(run: Loaded) -> None:
    ranks = [one.rank for one in kept(memory.peaks, run)]
    if not ranks:
        blocks.note(why_empty(run, "memory"))
        return
    if text := kept(peak_text, run):
        st.markdown(blocks.markdown(text))
    blocks.chart(memory.by_rank, run)
    with st.columns(3)[0]:
        rank = (
            url.choice("Rank", "rank", sorted(ranks), ranks[0], resets=["at"]) if len(ranks) > 1 else ranks[0]
        )
    one = kept(Loaded.select, run, ranks=(rank,))
    blocks.chart(memory.over_time, one)
    at_ms = _moment(one)
    blocks.chart(memory.at_peak, one, at_ms)
    when = "the peak" if at_ms is None else "that moment"
    alive = kept(memory.alive, one, at_ms)
    size_first = alive[["size_bytes", *alive.columns.drop("size_bytes")]]
    blocks.grid(size_first, TABLES["memory_at_peak"], f"All that is alive at {when}")
    blocks.table(run, "memory_peaks", "Peaks")


def _moment(run: Loaded) -> float | None:
    """The time that is chosen, in ms; None for the peak."""
    if (moments := kept(memory.moments_ms, run)) is None:
        return None
    start, peak, end = moments
    try:
        chosen = float(st.query_params.get("at", "nan"))
    except ValueError:
        chosen = float("nan")
    at_ms = chosen if start <= chosen <= end else None
    binding = url.bound("at", peak if at_ms is None else at_ms)
    st.slider("Show what is alive at (ms)", start, end, step=(end - start) / _SLIDER_STEPS, **binding)
    return at_ms


def _copies(run: Loaded) -> None:
    ranks = ranks_shown(run)
    few = len(ranks) <= FEW_RANKS
    blocks.table(
        kept(Loaded.select, run, ranks=tuple(ranks[:FEW_RANKS])),
        "copies",
        "Copies" if few else f"Copies on the first {FEW_RANKS} ranks",
    )
