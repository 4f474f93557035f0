"""This run against another."""

import streamlit as st

from tracekit import api
from tracekit.diff.changes import TABLES
from tracekit.errors import TracekitError
from tracekit.loaded import Loaded
from tracekit.report.figures import compare
from tracekit.report.markdown_text import escape, prose
from tracekit_app import blocks, filters, notices, url
from tracekit_app.loading import kept
from tracekit_app.offered import Offered, Others, named_by


def show(before: Loaded, others: Others) -> None:
    notices.warnings(before, side="Before")
    if not others.runs:
        blocks.note(
            "Only one run is open. To compare two, start `tracekit dashboard BEFORE AFTER`. "
            "To prove a gain over several launches, use `tracekit bench`."
        )
        return
    chosen, other = others.chosen, _other_run(others.runs)
    after = others.open(other)
    notices.warnings(after, side="After")
    comparison = kept(api.compare, before, after)
    st.subheader(escape(f"From {chosen.title} (before) to {other.title} (after)"), anchor=False)
    if filters.current() != filters.Filters():
        blocks.note("The filters apply to both runs.")
    st.markdown(f"**{prose(comparison.verdict)}**")
    st.caption(f"Before: {prose(comparison.before)}  \nAfter: {prose(comparison.after)}")
    for note in comparison.notes:
        st.warning(prose(note))
    blocks.draw(compare.ledgers(comparison))
    blocks.draw(compare.changes(comparison, "causes"))
    blocks.grid(comparison.table("causes"), TABLES["causes"])
    with st.columns(3)[0]:
        names = [name for name in TABLES if name not in ("step", "causes", "findings")]
        name = url.choice("In detail", "detail", names, "kernels")
    if "before_us" in TABLES[name].columns:
        blocks.draw(compare.changes(comparison, name))
    blocks.grid(comparison.table(name), TABLES[name])
    if findings := compare.findings(comparison, before, after):
        st.markdown("**Findings**")
        st.caption(compare.WHY_FINDINGS_DIFFER)
    for status, title, evidence in findings:
        st.markdown(f"**{status.capitalize()}:** {prose(title)}. {prose(evidence)}")


def _other_run(others: list[Offered]) -> Offered:
    by_address = {run.address: run for run in others}
    named = st.query_params.get("after", others[0].address)
    try:
        url.put("after", named_by(named, others).address)
    except TracekitError:
        st.button("Choose another run to compare with", on_click=url.edit, args=({"after": ""},))
        raise
    label = "Compare with"
    return by_address[url.choice(label, "after", list(by_address), title=lambda one: by_address[one].title)]
