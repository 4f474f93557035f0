"""This run against another."""

from collections.abc import Callable

import streamlit as st

from tracekit.diff import comparison as diff
from tracekit.diff.changes import TABLES
from tracekit.report.figures import compare
from tracekit.report.markdown_text import prose
from tracekit.run import Run
from tracekit_app import blocks, url
from tracekit_app.loading import kept


def show(run: Run, others: dict[str, str], open_run: Callable[[str], Run]) -> None:
    """`others` holds the title of each run that `open_run` opens."""
    blocks.title("Compare")
    if not others:
        blocks.note("Only one run is open. To compare two, start `tracekit dashboard BEFORE AFTER`.")
        return
    hint = "Before: the run in the sidebar, with its filters. After, in full:"
    after = open_run(url.choice(hint, "after", list(others), title=others.__getitem__))
    blocks.caveats(after, "The traces after")
    comparison = kept(diff.compare, run, after)
    st.markdown(f"**{prose(comparison.verdict)}**")
    st.caption(f"Before: {prose(comparison.before)}  \nAfter: {prose(comparison.after)}")
    for note in comparison.notes:
        st.warning(prose(note))
    blocks.draw(compare.ledgers(comparison))
    blocks.draw(compare.changes(comparison, "causes"))
    with st.columns(3)[0]:
        names = [name for name in TABLES if name not in ("step", "causes", "findings")]
        name = url.choice("In detail", "detail", names, "kernels")
    blocks.draw(compare.changes(comparison, name))
    for one in (name, "findings"):
        blocks.grid(comparison.table(one), TABLES[one])
