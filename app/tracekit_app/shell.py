"""What all pages share: the navigation, the choice of run, and the handling of bad input."""

from contextlib import nullcontext
from itertools import groupby
from typing import Any

import streamlit as st

from tracekit.errors import TracekitError
from tracekit.loaded import Loaded
from tracekit.report.markdown_text import escape
from tracekit_app import blocks, command, filters, notices, url
from tracekit_app.loading import NoTrace, NotYetWritten, loaded, progress_shown, traced_part, with_current_log
from tracekit_app.offered import Offered, Others, named_by, offered
from tracekit_app.pages import PAGES, Page
from tracekit_app.views import measurement

# The last rule hides the grid's own download, which would not defuse spreadsheet formulas as ours does.
_STYLE = """<style>
[data-testid="stMainBlockContainer"] { padding: 2.2rem 2.5rem 3rem; max-width: 1500px; }
[data-testid="stSidebarHeader"] { height: 1.5rem; margin-bottom: 0; }
[data-testid="stSidebar"] [data-testid="stVerticalBlock"] { gap: 0.5rem; }
[data-testid="stSidebar"] .st-key-navigation { gap: 0; }
[data-testid="stSidebar"] .st-key-navigation > * { margin: 0.15rem 0; }
[data-testid="stSidebar"] .st-key-this_page > * { margin: 0; pointer-events: none; }
[data-testid="stSelectboxVirtualDropdown"]:has([aria-label="Run"]) { width: min(44rem, 90vw) !important; }
[data-testid="stHeader"] { background: none; pointer-events: none; }
[data-testid="stHeader"] button { pointer-events: auto; }
[data-testid="stMain"] h2 { font-size: 1.6rem; padding: 0.4rem 0 0.8rem; overflow-wrap: anywhere; }
[data-testid="stMain"] h3 { font-size: 1.25rem; overflow-wrap: anywhere; }
[data-testid="stMain"] [data-testid="stVerticalBlock"] { gap: 0.6rem; }
[data-testid="stCaptionContainer"] { opacity: 0.75; }
[data-testid="stDataFrame"] button[aria-label="Download as CSV"] { display: none; }
</style>"""


def show(runs: list[list[str]], loading: dict[str, Any]) -> None:
    """`runs` holds the paths of each run on offer, and `loading` the options for `tracekit.load`."""
    st.set_page_config(layout="wide", initial_sidebar_state=240)
    pages = {name: st.Page(lambda: None, title=page.title, url_path=name) for name, page in PAGES.items()}
    # Streamlit's own menu would drop the run and the filters from the URL, so the sidebar holds links.
    opened = st.navigation(list(pages.values()), position="hidden")
    name = opened.url_path or next(iter(PAGES))
    url.arrive(name, pages)
    # Not through `opened.run`: the browser would then drop what was typed just before a link was clicked.
    _show_page(PAGES[name], offered(runs), loading)


def _show_page(page: Page, runs: list[Offered], loading: dict[str, Any]) -> None:
    def open_run(one: Offered) -> Loaded:
        run = loaded(one.paths, **loading)
        return traced_part(run) if page.needs_traces else with_current_log(run)

    st.html(_STYLE)
    try:
        with st.sidebar:
            st.header("tracekit", anchor=False)
            run_choice, filter_controls, navigation = (st.container() for _ in range(3))
        with run_choice:
            chosen = _chosen_run(runs)
        if chosen.is_measurement:
            measurement.show(chosen)
            return
        with navigation:
            _links(page)
        st.set_page_config(page_title=f"{chosen.title} - {page.title} - tracekit")
        # In a container of its own, what a page drew is gone as soon as the next one starts.
        places = {name: st.empty() for name in PAGES}
        with places[page.name].container(), progress_shown(), st.spinner("Analysing", show_time=True):
            st.header(escape(f"{page.title}: {chosen.title}"), anchor=False)
            run = open_run(chosen)
            with filter_controls:
                filters.controls(run, page.shows_log)
            chosen_part = filters.current()
            run = run if page.shows_log else chosen_part.apply(run)
            command.set_run(chosen.paths, chosen_part, loading)
            if page.needs_traces:
                notices.earlier_than_hang(run)
            if not page.shows_warnings:
                notices.warnings(run, page.across_ranks)
                notices.hidden_ranks(run)
            others = [one for one in runs if one is not chosen and not one.is_measurement]
            page.show(run, Others(chosen, others, lambda other: chosen_part.apply(open_run(other))))
    except (NotYetWritten, NoTrace) as lack:
        blocks.note(str(lack))
    except TracekitError as error:
        blocks.error(error)


def _chosen_run(runs: list[Offered]) -> Offered:
    """The run that the URL names, or the first. From then on, the URL names it by its address."""
    chosen = None
    try:
        chosen = named_by(st.query_params.get("run", runs[0].address), runs)
        url.put("run", chosen.address)
        return chosen
    finally:
        titles = {run.address: run.title for run in runs}
        url.select("Run", "run", titles, chosen.address if chosen else None, resets=list(st.query_params))


def _links(current: Page) -> None:
    with st.container(key="navigation"):
        for question, pages in groupby(PAGES.values(), key=lambda page: page.question):
            st.caption(question)
            for page in pages:
                settings = url.remembered_settings(page.name) if page.keeps_settings else {}
                with st.container(key="this_page") if page is current else nullcontext():
                    url.link(page.name, page.title, settings)
