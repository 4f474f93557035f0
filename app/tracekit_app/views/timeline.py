"""All ranks on one clock. Each range is drawn anew, at the detail that fits the screen."""

import math
from functools import partial

import streamlit as st

from tracekit.loaded import Loaded
from tracekit.report.figures import events, over_time, timeline
from tracekit.report.figures.style import Chart
from tracekit.report.perfetto import perfetto_bytes
from tracekit_app import blocks, url
from tracekit_app.loading import kept

_NARROWEST_US = 2


def show(run: Loaded) -> None:
    if kept(Loaded.steps, run)["window"].nunique() > 1:
        blocks.note(
            "Each window has a clock of its own, so the first is shown. Choose another in the sidebar."
        )
    low, high = kept(over_time.extent, run)
    start, end = _range(low, high)
    width, whole = end - start, (start, end) == (low, high)
    moves = [
        ("Zoom in", start + width / 3, end - width / 3, width <= _NARROWEST_US),
        ("Zoom out", start - width, end + width, whole),
        ("Earlier", max(start - width / 2, low), max(end - width / 2, low + width), start <= low),
        ("Later", min(start + width / 2, high - width), min(end + width / 2, high), end >= high),
        ("Show all", low, high, whole),
    ]
    with st.container(horizontal=True, vertical_alignment="center"):
        for label, first, last, useless in moves:
            st.button(label, on_click=_move, args=(first, last), disabled=useless)
        st.caption("Or drag across the lanes to load that range in finer detail.")

    blocks.chart(timeline.waiting, run, (start, end))
    _draggable(kept(timeline.lanes, run, (start, end), draggable=True), f"lanes {start} {end}")
    if not _draggable(kept(events.single_events, run, (start, end)), f"events {start} {end}"):
        st.caption(
            f"Single kernels and operators appear once the range holds at most {events.MOST_EVENTS:,}."
        )
    st.download_button(
        "This range as a file for ui.perfetto.dev",
        partial(perfetto_bytes, run, (start, end)),
        file_name=f"range_{start / 1000:.3f}_{end / 1000:.3f}_ms.json.gz",
        on_click="ignore",
        icon=":material/download:",
    )


def _draggable(chart: Chart | None, key: str) -> bool:
    """The key holds the range, since a new key forgets the box that was dragged."""
    return blocks.draw(
        chart,
        key=key,
        on_select=partial(_dragged, key),
        selection_mode="box",
        config={"displayModeBar": False},
    )


def _range(low: float, high: float) -> tuple[float, float]:
    """What the URL asks for, in microseconds, as far as it lies within the steps."""
    try:
        start, end = (1000 * float(text) for text in st.query_params.get("ms", "").split("_"))
    except ValueError:
        return low, high
    if not math.isfinite(start + end):
        return low, high
    start, end = max(start, low), min(max(end, start + _NARROWEST_US), high)
    return (start, end) if end - start >= 1 else (low, high)


def _move(start_us: float, end_us: float) -> None:
    url.put("ms", f"{math.floor(start_us) / 1000}_{math.ceil(end_us) / 1000}")


def _dragged(key: str) -> None:
    for box in st.session_state[key]["selection"]["box"][-1:]:
        _move(1000 * min(box["x"]), 1000 * max(box["x"]))
