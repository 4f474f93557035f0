"""Where the hours go, and every step of the job. It refreshes while the job runs."""

import streamlit as st

from tracekit.errors import TracekitError
from tracekit.loaded import TABLES, Loaded, with_fresh_log
from tracekit.report.change_evidence import Explained, explained_changes, largest_finding, steps_by_window
from tracekit.report.empty_tables import why_empty
from tracekit.report.figures import history, hours
from tracekit.report.markdown_text import prose
from tracekit.report.source_text import site_lines
from tracekit_app import blocks, filters, url
from tracekit_app.loading import REFRESH_SECONDS, is_running, kept

_WHERE_RECORDED = {
    "cycle": "The parts of one iteration",
    "start_up": "The parts of start-up",
    "device_health": "The GPUs' clocks, temperature and power",
}


def show(run: Loaded) -> None:
    if is_running(run):
        st.fragment(_while_running, run_every=REFRESH_SECONDS)(run)
    else:
        _history(run, run)


def _while_running(run: Loaded) -> None:
    fresh = with_fresh_log(run)
    if url.is_edited() or not is_running(fresh):
        st.rerun()  # the whole page, which takes an edit into the URL, or stops refreshing
    st.caption(f"The job has not ended, so this page reads its log again every {REFRESH_SECONDS} seconds.")
    _history(run, fresh)


def _history(run: Loaded, fresh: Loaded) -> None:
    """`fresh` has the newest log. What rests on the traces is kept with `run`."""
    chosen, zoom = filters.current(), url.number_range("zoom")
    windows = kept(steps_by_window, run)
    marked = {window: steps for window, steps in windows.items() if chosen.window in (None, window)}
    try:
        chart = history.step_history(fresh, chosen.steps, chosen.ranks, marked, zoom, draggable=True)
    except TracekitError as error:
        blocks.error(error)
        return
    blocks.draw(hours.wall_time(fresh))
    if not blocks.draggable(chart, f"history {zoom}", _zoom):
        blocks.note(why_empty(run, "step_history"))
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button("Show all", on_click=url.edit, args=({"zoom": ""},), disabled=zoom is None)
        st.caption("Drag across the chart to zoom in. What follows is about the whole job.")
    for change in explained_changes(fresh, windows):
        _change(run, change)
    if len(changes := fresh.step_changes()):
        blocks.grid(
            changes.drop(columns="description"), TABLES["step_changes"], "Slowdowns, drift and spikes"
        )
    else:
        st.markdown("No slowdown, drift or recurring spike was found.")
    for name, caption in _WHERE_RECORDED.items():
        if len(rows := fresh.table(name)):
            blocks.grid(rows, TABLES[name], caption)


def _zoom(first: float, last: float) -> None:
    url.edit({"zoom": f"{first:.1f}_{last:.1f}"})


def _change(run: Loaded, change: Explained) -> None:
    with st.container(border=True):
        st.markdown(prose(change.text))
        if change.window is None:
            st.caption("No window recorded these steps. `tracekit capture` or `collect --watch` can.")
            return
        settings = {"window": str(change.window), "steps": "", "ranks": ""}
        finding = kept(largest_finding, run, change.window)
        if finding is None:
            url.link("overview", f"Window {change.window} recorded these steps", settings)
            return
        title = prose(finding["title"].rstrip("."))
        st.markdown(f"Window {change.window} recorded these steps. Its largest finding: **{title}.**")
        if lines := site_lines(run, finding):
            st.code("\n".join(lines), language=None, wrap_lines=True)
        with st.container(horizontal=True):
            url.link("overview", "See the finding", settings, icon=":material/arrow_forward:")
            url.link(
                "timeline", "See the moment", settings | {"finding": finding["id"]}, ":material/schedule:"
            )
