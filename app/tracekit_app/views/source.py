"""The user's file, with time, needless work and memory beside each line."""

import streamlit as st

from tracekit.loaded import Loaded, job_of
from tracekit.report.figures import lines
from tracekit.report.figures.style import FEW_RANKS
from tracekit.report.source_view.files import blamed_rank, file_names
from tracekit.report.source_view.page import SourcePage, compared_page, source_page
from tracekit.tables.code.lines import LINES, has_lines
from tracekit.text import printable
from tracekit_app import blocks, notices, url
from tracekit_app.loading import kept, ranks_shown
from tracekit_app.offered import Others

_ALL, _NOTHING = "all", "nothing"


def show(run: Loaded, others: Others) -> None:
    if not has_lines(job_of(run)):
        blocks.note(LINES.needs)
        return
    ranks = ranks_shown(run)
    left, middle, right = st.columns(3)
    with middle:
        rank = _chosen_rank(run, ranks)
    own = _of_rank(run, rank)
    if not (names := kept(file_names, own)):
        blocks.note("No line is known in these steps on this rank.")
        return
    with left:
        name = url.choice("File", "file", names, title=printable)
    peers = {f"rank {peer}": peer for peer in ranks if rank is not None and peer != rank}
    runs = {other.address: other for other in others.runs}
    titles = {key: key for key in (_NOTHING, *peers)} | {key: f"run {one.title}" for key, one in runs.items()}
    if rank is None and len(ranks) > 1:
        titles[_NOTHING] = "nothing; for a peer, choose a rank"
    with right:
        beside = url.choice("Beside", "beside", list(titles), title=titles.__getitem__)

    # The listing is not kept, since the file on disk may change.
    if beside in peers:
        _listing(compared_page(_of_rank(run, peers[beside]), own, name, (beside, f"rank {rank}")))
    elif beside in runs:
        other = others.open(runs[beside])
        notices.warnings(other, across_ranks=False, side=runs[beside].title)
        _listing(compared_page(own, _of_rank(other, rank), name, (others.chosen.title, runs[beside].title)))
    else:
        _listing(source_page(own, name))
        blocks.chart(lines.costliest, own)


def _chosen_rank(run: Loaded, ranks: list[int]) -> int | None:
    """None for the mean of all."""
    if len(ranks) == 1:
        return None
    titles = {_ALL: f"the mean of {len(ranks):,} ranks"} | {str(rank): f"rank {rank}" for rank in ranks}
    default = kept(blamed_rank, run)
    if default is None and len(ranks) > FEW_RANKS:  # The page opens each chosen trace.
        default = ranks[0]
    chosen = url.choice("Rank", "rank", list(titles), str(default), title=titles.__getitem__)
    return None if chosen == _ALL else int(chosen)


def _of_rank(run: Loaded, rank: int | None) -> Loaded:
    return run if rank is None else kept(Loaded.select, run, ranks=(rank,))


def _listing(page: SourcePage) -> None:
    for note in page.notes:
        blocks.note(note)
    st.html(page.html)
    st.caption(blocks.markdown(page.guide))
