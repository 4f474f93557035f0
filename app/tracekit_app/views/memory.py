"""Tensor memory, and copies."""

import streamlit as st

from tracekit.loaded import TABLES, Loaded, snapshots_of
from tracekit.report.figures import memory
from tracekit.report.figures.style import FEW_RANKS
from tracekit_app import blocks, url
from tracekit_app.loading import kept, ranks_shown


def show(run: Loaded) -> None:
    ranks = kept(memory.peaks, run)["rank"].tolist()
    if ranks:
        blocks.chart(memory.by_rank, run)
        with st.columns(3)[0]:
            rank = url.choice("Rank", "rank", sorted(ranks), ranks[0]) if len(ranks) > 1 else ranks[0]
        one = kept(Loaded.select, run, ranks=(rank,))
        blocks.chart(memory.over_time, one)
        if not blocks.chart(memory.at_peak, one):
            blocks.note(TABLES["memory_at_peak"].needs)
        blocks.table(run, "memory_peaks", "Peaks")
    else:
        blocks.note(TABLES["memory"].needs)
    if snapshots_of(run):
        blocks.table(run, "memory_at_peak", "Alive at the peaks")
        return
    ranks = ranks_shown(run)
    few = len(ranks) <= FEW_RANKS
    blocks.table(
        kept(Loaded.select, run, ranks=tuple(ranks[:FEW_RANKS])),
        "copies",
        "Copies" if few else f"Copies on the first {FEW_RANKS} ranks",
    )
