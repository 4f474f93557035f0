"""All ranks on one clock. Each range is drawn anew, at the detail that fits the screen."""

import math
from functools import partial

import streamlit as st

from tracekit.loaded import Loaded
from tracekit.report import event_search
from tracekit.report.event_search import Event
from tracekit.report.figures import events, over_time, timeline
from tracekit.report.figures.ledger import telling_ranks
from tracekit.report.markdown_text import prose
from tracekit.report.moment_view import MomentView, moment_view
from tracekit.report.perfetto import perfetto_bytes
from tracekit.report.source_text import site_lines
from tracekit.text import printable, rank_list
from tracekit_app import blocks, url
from tracekit_app.loading import kept, ranks_shown, unfiltered

Range = tuple[float, float]  # microseconds

_NARROWEST_US = 2


def show(run: Loaded) -> None:
    moment = _moment(run)
    if moment:
        run = moment.run
    elif kept(Loaded.steps, run)["window"].nunique() > 1:
        blocks.note(
            "Each window has a clock of its own, so the first is shown. Choose another in the sidebar."
        )
    drawn = kept(Loaded.select, run, ranks=tuple(kept(telling_ranks, run)))
    search, event = _search(drawn, is_sample=len(ranks_shown(drawn)) < len(ranks_shown(run)))
    whole = kept(over_time.extent, run)
    wanted = _range_in_url() or (event and events.range_around(event)) or (moment and moment.within)
    within = _clipped(wanted, whole) if wanted else whole
    _zoom_buttons(within, whole)
    if event:
        details = event_search.details(run, event)
        lines = [f"{topic:15}{printable(text)}" for topic, text in details.items()]
        st.code("\n".join(lines), language=None, wrap_lines=True)

    key = event_search.key_of(event) if event else ""
    marks = (*([moment.marks] if moment else []), *kept(events.search_marks, drawn, search, key))
    blocks.chart(timeline.waiting, run, within)
    dragged = partial(_move, scale=1000)
    blocks.draggable(kept(timeline.lanes, run, within, marks, draggable=True), f"lanes {within}", dragged)
    single = kept(events.single_events, drawn, within, marks)
    if not blocks.clickable(single, f"events {within} {key}", partial(_clicked, within)):
        st.caption(f"Single events appear once the range holds at most {events.MOST_EVENTS:,}.")
    st.download_button(
        "This range as a file for ui.perfetto.dev",
        partial(perfetto_bytes, run, within),
        file_name=f"range_{within[0] / 1000:.3f}_{within[1] / 1000:.3f}_ms.json.gz",
        on_click="ignore",
        icon=":material/download:",
    )


def _moment(run: Loaded) -> MomentView | None:
    """The worst instance of the finding that the URL names."""
    if not (finding_id := st.query_params.get("finding")):
        return None
    moment = kept(moment_view, unfiltered(run), finding_id)
    if moment is None:
        url.put("finding", "")
        blocks.note(f"These steps do not have the finding `{finding_id}`.")
        return None
    url.put("ranks", "")
    with st.container(border=True):
        st.markdown(f"**{prose(moment.finding['title'].rstrip('.'))}.**  \n{moment.text}")
        if lines := site_lines(run, moment.finding):
            st.code("\n".join(lines), language=None, wrap_lines=True)
        with st.container(horizontal=True):
            back = dict.fromkeys(("ms", "event", "search"), "")
            has_moved = any(name in st.query_params for name in back)
            st.button("Back to the worst instance", on_click=url.edit, args=(back,), disabled=not has_moved)
            st.button("Leave this finding", on_click=url.edit, args=(back | {"finding": ""},))
    return moment


def _search(run: Loaded, is_sample: bool) -> tuple[str, Event | None]:
    """The words, and the chosen event: the one in the URL, or else the first match."""
    with st.container(horizontal=True, vertical_alignment="bottom"):
        example = "A kernel, operator or line, such as gemm or train.py:41"
        search = url.text("Search", "search", example, resets=("event", "ms"))
        event = kept(event_search.event_with_key, run, st.query_params.get("event", ""))
        if event is None:
            url.put("event", "")
        if not search:
            return "", event
        found = kept(event_search.matches, run, search)
        if len(found):
            event = event or kept(event_search.event_with_key, run, event_search.key_of(found.iloc[0]))
            for label, key in event_search.moves_from(found, event).items():
                st.button(label, on_click=url.edit, args=({"event": key, "ms": ""},))
    among = f" on {rank_list(ranks_shown(run))}, which are drawn" if is_sample else ""
    if not len(found):
        blocks.note(f"No event matches{among}. Try fewer or shorter words.")
    elif (place := event_search.place_among(found, event)) is None:
        st.caption(f"Matches: {len(found):,}{among}.")
    else:
        st.caption(f"Match {place + 1:,} of {len(found):,}{among}.")
    return search, event


def _zoom_buttons(within: Range, whole: Range) -> None:
    (start, end), (low, high) = within, whole
    width = end - start
    moves = [
        ("Zoom in", start + width / 3, end - width / 3, width <= _NARROWEST_US),
        ("Zoom out", start - width, end + width, within == whole),
        ("Earlier", max(start - width / 2, low), max(end - width / 2, low + width), start <= low),
        ("Later", min(start + width / 2, high - width), min(end + width / 2, high), end >= high),
        ("Show all", low, high, within == whole),
    ]
    with st.container(horizontal=True, vertical_alignment="center"):
        for label, first, last, useless in moves:
            st.button(label, on_click=_move, args=(first, last), disabled=useless)
        st.caption("Or drag across the lanes.")


def _range_in_url() -> Range | None:
    in_ms = url.number_range("ms")
    return in_ms and (1000 * in_ms[0], 1000 * in_ms[1])


def _clipped(wanted: Range, whole: Range) -> Range:
    """As far as it lies within the steps."""
    start, end = max(wanted[0], whole[0]), min(max(wanted[1], wanted[0] + _NARROWEST_US), whole[1])
    return (start, end) if end - start >= 1 else whole


def _move(start: float, end: float, scale: float = 1) -> None:
    """`scale` turns the times into microseconds."""
    url.edit({"ms": f"{math.floor(start * scale) / 1000}_{math.ceil(end * scale) / 1000}"})


def _clicked(within: Range, event_key: str) -> None:
    _move(*within)
    url.edit({"event": event_key})
