"""How the ranks differ, and who waits for whom."""

from functools import partial

import streamlit as st

from tracekit.loaded import Loaded
from tracekit.model.table import Table
from tracekit.report.figures import ledger, ranks
from tracekit.report.waiting import why_no_waits
from tracekit_app import blocks, url
from tracekit_app.loading import kept, ranks_shown

_DIFFERENCES = Table(
    "differences",
    "Time per step in each kernel and host site, the largest difference first. Collectives include waits.",
    {},
)


def show(run: Loaded) -> None:
    numbers = ranks_shown(run)
    left, right, _ = st.columns(3)
    with left:
        default = kept(ranks.telling_cause, run)
        cause = url.choice("Show", "cause", kept(ranks.causes, run), default, partial(ranks.cause_title, run))
    with right:
        ways = kept(ranks.group_choices, run)
        way = "rank"
        if ways and len(numbers) > 1:
            way = url.choice("Group by", "group", ["rank", *ways], title=partial(ranks.grouping_title, run))
    grouping = None if way == "rank" else way
    blocks.chart(ranks.by_step, run, cause, grouping)
    if grouping:
        blocks.chart(ranks.by_group, run, grouping)

    if not blocks.chart(ranks.who_waits, run, grouping):
        blocks.note(kept(why_no_waits, run))
    blocks.chart(ranks.blame, run)

    if len(numbers) > 1:
        blocks.title("Two ranks side by side")
        left, right, _ = st.columns(3)
        with left:
            first = url.choice("Rank", "rank", numbers, kept(ledger.suspect_rank, run))
        with right:
            others = [rank for rank in numbers if rank != first]
            second = url.choice("Beside", "peer", others, kept(ranks.typical_peer, run, first))
        blocks.chart(ranks.side_by_side, run, first, second)
        blocks.grid(kept(ranks.differences, run, first, second), _DIFFERENCES)
    blocks.table(run, "ranks", "All ranks")
