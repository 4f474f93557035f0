"""This run against another."""

from collections.abc import Callable

import streamlit as st

from tracekit import api
from tracekit.diff.changes import TABLES
from tracekit.errors import TracekitError
from tracekit.loaded import Loaded
from tracekit.report.figures import compare
from tracekit.report.markdown_text import prose
from tracekit_app import blocks, notices, url
from tracekit_app.loading import kept
from tracekit_app.offered import Offered, named_by


def show(before: Loaded, others: list[Offered], open_filtered: Callable[[Offered], Loaded]) -> None:
    """`open_filtered` gives another run under the same filters as `before`."""
    notices.warnings(before, side="Before")
    if not others:
        blocks.note("Only one run is open. To compare two, start `tracekit dashboard BEFORE AFTER`.")
        return
    other = _other_run(others)
    try:
        after = open_filtered(other)
    except TracekitError as error:
        raise TracekitError(f"In `{other.title}`: {error}") from None
    notices.warnings(after, side="After")
    comparison = kept(api.compare, before, after)
    st.markdown(f"**{prose(comparison.verdict)}**")
    st.caption(f"Before: {prose(comparison.before)}  \nAfter: {prose(comparison.after)}")
    for note in comparison.notes:
        st.warning(prose(note))
    blocks.draw(compare.ledgers(comparison))
    blocks.draw(compare.changes(comparison, "causes"))
    with st.columns(3)[0]:
        names = [name for name in TABLES if name not in ("step", "causes", "findings")]
        name = url.choice("In detail", "detail", names, "kernels")
    if "before_us" in TABLES[name].columns:
        blocks.draw(compare.changes(comparison, name))
    for one in (name, "findings"):
        blocks.grid(comparison.table(one), TABLES[one])


def _other_run(others: list[Offered]) -> Offered:
    by_address = {run.address: run for run in others}
    named = st.query_params.get("after", others[0].address)
    try:
        url.put("after", named_by(named, others).address)
    except TracekitError:
        st.button("Choose another run to compare with", on_click=url.put, args=("after", ""))
        raise
    label = "The run in the sidebar is before. The filters apply to both. After:"
    return by_address[url.choice(label, "after", list(by_address), title=lambda one: by_address[one].title)]
