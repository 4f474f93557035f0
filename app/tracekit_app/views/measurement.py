"""A saved result of `bench` or `tune`."""

import streamlit as st

from tracekit.read.measurements import SavedBench, SavedTuning, read_measurement
from tracekit.report.figures import measurements
from tracekit.report.markdown_text import escape, prose
from tracekit.text import printable
from tracekit_app import blocks
from tracekit_app.offered import Offered


def show(chosen: Offered) -> None:
    saved = read_measurement(chosen.paths[0])
    title = f"{'Bench' if isinstance(saved, SavedBench) else 'Tune'}: {chosen.title}"
    st.set_page_config(page_title=f"{title} - tracekit")
    st.header(escape(title), anchor=False)
    if isinstance(saved, SavedBench):
        _code([f"{one.name}: {one.command}" for one in saved.results])
    else:
        _code([saved.command])
    if saved.interrupted:
        st.warning("It was interrupted, so this is what was known by then.")
    st.markdown(prose(saved.verdict))
    blocks.draw(measurements.changes(saved))
    blocks.grid(*measurements.results(saved))
    if isinstance(saved, SavedTuning):
        _trials(saved)
    st.caption(prose(" ".join([f"{saved.launches} launches in {saved.duration_s:.0f} s.", *saved.notes])))


def _trials(saved: SavedTuning) -> None:
    for trial in saved.trials:
        if trial.note:
            st.markdown(prose(f"`{trial.setting}`: {trial.note}"))
    if saved.edits:
        blocks.title("Make these edits")
    for edit in saved.edits:
        with st.container(border=True):
            if edit.file:
                _code([f"{edit.file}:{edit.line}   {edit.source}"])
            st.markdown(prose(f"{edit.text[:1].upper()}{edit.text[1:]}."))


def _code(lines: list[str]) -> None:
    st.code("\n".join(map(printable, lines)), language=None, wrap_lines=True)
