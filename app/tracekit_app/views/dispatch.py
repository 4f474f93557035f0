"""What the host does, and when the device runs dry."""

import streamlit as st

from tracekit.loaded import TABLES, Loaded
from tracekit.report.figures import dispatch, ledger, ranks
from tracekit_app import blocks, url
from tracekit_app.loading import kept, ranks_shown


def show(run: Loaded) -> None:
    if not blocks.chart(dispatch.owners, run):
        blocks.note(TABLES["flame"].needs)
        return
    with st.columns(3)[0]:
        rank = url.choice("Rank", "rank", ranks_shown(run), kept(ledger.suspect_rank, run))
    one = kept(Loaded.select, run, ranks=(rank,))
    blocks.chart(dispatch.sites, one)
    pair = kept(Loaded.select, run, ranks=(rank, kept(ranks.typical_peer, run, rank)))
    if not blocks.chart(dispatch.queue, pair):
        blocks.note(f"There is no launch queue to show. {TABLES['queue_depth'].needs}")
    blocks.chart(dispatch.flame, run, rank)
    blocks.table(one, "syncs", f"Syncs on rank {rank}")
    blocks.table(one, "operator_dispatch", f"Operators on rank {rank}")
    blocks.table(run, "host", "All hosts")
