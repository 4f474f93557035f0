"""The verdict, the findings and the ledger; or a hang's ranks and stacks."""

from collections.abc import Hashable
from typing import Any

import streamlit as st

from tracekit.findings.finding import ENDING_KINDS
from tracekit.loaded import Loaded, hang_of, snapshots_of
from tracekit.model.table import Table
from tracekit.report import overview, whole_run
from tracekit.report.evidence import evidence
from tracekit.report.figures import ledger, needless
from tracekit.report.markdown_text import prose
from tracekit.report.moment_view import findings_with_moments
from tracekit.report.source_text import site_lines
from tracekit.report.source_view.files import line_settings
from tracekit.report.throughput import Given, throughput_text
from tracekit.text import printable, rank_list
from tracekit_app import blocks, url
from tracekit_app.loading import kept, unfiltered
from tracekit_app.whatif_controls import as_number

_STACKS_SHOWN = 12  # the table `hang_stacks` has all
_HANG_RANKS = Table("hang_ranks", "Ranks in the same state share a row. The root comes first.", {})


def show(run: Loaded) -> None:
    whole = unfiltered(run)  # the verdict is about the job, whichever ranks are shown
    opening, *further = kept(whole_run.verdict_paragraphs, whole)
    blocks.title(opening)
    for paragraph in further:
        st.markdown(blocks.markdown(paragraph))
    st.caption(blocks.markdown(kept(whole_run.about, whole)))
    for number, finding in enumerate(kept(Loaded.findings, whole).to_dict("records"), 1):
        _finding(run, number, finding)
    if snapshots_of(run) or kept(Loaded.findings, whole)["kind"].eq("out_of_memory").any():
        url.link("memory", "See what holds the memory", {}, icon=":material/arrow_forward:")
    if hang_of(run):
        _hang(whole)
    if not whole_run.rests_on_traces(run):
        return
    blocks.chart(needless.split, whole)
    blocks.chart(ledger.by_rank, run)
    blocks.chart(ledger.all_ranks, run)
    left, right = st.columns(2, gap="large")
    with left:
        blocks.chart(ledger.by_step, run)
    with right:
        blocks.chart(ledger.by_phase, run)
    blocks.table(run, "ledger", "The mean step by cause")
    _throughput(whole)


def _throughput(run: Loaded) -> None:
    st.markdown("**Throughput**")
    entered = {}
    for column, unit in zip(st.columns(4), ("samples", "tokens"), strict=False):
        with column:
            label = f"{unit.capitalize()} per step"
            entered[label] = url.text(label, unit, placeholder="On all ranks together")
    samples, tokens = (as_number(label, text) if text else None for label, text in entered.items())
    given = Given(samples, tokens)
    st.markdown(prose(kept(throughput_text, run, given) or "Give the size of a step to see the rate."))


def _finding(run: Loaded, number: int, finding: dict[Hashable, Any]) -> None:
    whole = unfiltered(run)
    with st.container(border=True):
        title = prose(finding["title"].rstrip("."))
        st.markdown(f"**{number}. {title}.**  \n{prose(finding['evidence'])}")
        if lines := site_lines(whole, finding):
            st.code("\n".join(lines), language=None, wrap_lines=True)
        st.markdown(f"**Fix:** {prose(finding['advice'])}")
        if finding["kind"] in ENDING_KINDS:
            return
        st.markdown(f"**A fix {overview.saving_text(whole, finding)}.**")
        with st.container(horizontal=True):
            _links(run, finding)


def _links(run: Loaded, finding: dict[Hashable, Any]) -> None:
    whole = unfiltered(run)
    is_traced = whole_run.rests_on_traces(whole)
    has_line = is_traced and len(finding["sites"]) > 0
    if has_line:
        url.link("source", "See the line", line_settings(run, finding), icon=":material/code:")
    if is_traced and finding["id"] in kept(findings_with_moments, whole):
        settings = {"finding": finding["id"], "ranks": ""}
        url.link("timeline", "See the moment", settings, icon=":material/schedule:")
    page, settings = evidence(run, finding)
    if page != "source" or not has_line:
        url.link(page, "See the evidence", settings, icon=":material/arrow_forward:")


def _hang(run: Loaded) -> None:
    blocks.grid(kept(whole_run.hang_rows, run), _HANG_RANKS, "Where each rank is")
    for ranks, frames in kept(whole_run.training_stacks, run)[:_STACKS_SHOWN]:
        st.markdown(f"**Stack of {rank_list(ranks)}, innermost frame first**")
        st.code("\n".join(map(printable, frames)), language=None)
