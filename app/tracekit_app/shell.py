"""What all pages share: the choice of page and run, the filters, and the handling of bad input."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import streamlit as st

from tracekit.errors import TracekitError
from tracekit.report.markdown_text import prose
from tracekit.report.overview import check_chosen
from tracekit.run import Run
from tracekit.text import numbers, printable, ranges
from tracekit_app import blocks, url
from tracekit_app.loading import kept, loaded, progress_shown, selected
from tracekit_app.views import (
    communication,
    compare,
    dispatch,
    kernels,
    memory,
    operators,
    overview,
    pipeline,
    ranks,
    tables,
    timeline,
    whatif,
)

VIEWS: dict[str, Callable[[Run], None]] = {
    "overview": overview.show,
    "ranks": ranks.show,
    "timeline": timeline.show,
    "communication": communication.show,
    "dispatch": dispatch.show,
    "kernels": kernels.show,
    "operators": operators.show,
    "memory": memory.show,
    "pipeline": pipeline.show,
    "what-if": whatif.show,
    "tables": tables.show,
}
PAGES = [*VIEWS, "compare"]

# The last rule hides the grid's own download, which would not defuse spreadsheet formulas as ours does.
_STYLE = """<style>
[data-testid="stMainBlockContainer"] { padding: 2.6rem 2.5rem 3rem; max-width: 1500px; }
[data-testid="stSidebarHeader"] { height: 1.5rem; margin-bottom: 0; }
[data-testid="stHeader"] { background: none; pointer-events: none; }
[data-testid="stHeader"] button { pointer-events: auto; }
[data-testid="stMain"] h3 { font-size: 1.4rem; overflow-wrap: anywhere; }
[data-testid="stMain"] [data-testid="stVerticalBlock"] { gap: 0.6rem; }
[data-testid="stCaptionContainer"] { opacity: 0.75; }
[data-testid="stDataFrame"] button[aria-label="Download as CSV"] { display: none; }
</style>"""


def show(runs: dict[str, list[str]], loading: dict[str, Any]) -> None:
    """`runs` holds the paths of each run on offer, and `loading` the options for `tracekit.load`."""
    page = url.among("page", PAGES, "overview")
    st.set_page_config(f"{_title(page)} - tracekit", layout="wide", initial_sidebar_state=240)
    st.html(_STYLE)
    titles = _run_titles(list(runs))
    with st.sidebar:
        st.header("tracekit", anchor=False)
        moved = url.bound("page", page, keep=url.FILTERS)
        st.radio("Page", PAGES, format_func=_title, label_visibility="collapsed", **moved)
        name = url.choice("Run", "run", list(runs), title=titles.__getitem__, keep=["page"])

    def open_run(title: str) -> Run:
        return loaded(tuple(runs[title]), **loading)

    # In a container of its own, what a page drew is gone as soon as the next one starts.
    slots = {one: st.empty() for one in PAGES}
    with slots[page].container(), progress_shown(), st.spinner("Analysing", show_time=True):
        try:
            run = _filtered(open_run(name))
            blocks.caveats(run)
            if page == "compare":
                compare.show(run, {other: titles[other] for other in runs if other != name}, open_run)
            else:
                VIEWS[page](run)
        except TracekitError as error:
            st.error("\n\n".join(map(prose, str(error).split("\n"))))


def _title(page: str) -> str:
    return page.replace("-", " ").capitalize()


def _run_titles(names: list[str]) -> dict[str, str]:
    """The last part of each path, where that tells them apart: the sidebar is narrow."""
    short = [PurePath(name).name or name for name in names]
    return dict(zip(names, map(printable, short if len(set(short)) == len(names) else names), strict=True))


def _filtered(run: Run) -> Run:
    steps = kept(Run.steps, run)
    windows, window = sorted(set(steps["window"])), 0
    with st.sidebar:
        if len(windows) > 1:
            keep = ["run", "page", "ranks"]
            window = url.choice(
                "Window", "window", [0, *windows], title=lambda one: str(one or "all"), keep=keep
            )
            steps = steps[steps["window"] == window] if window else steps
        texts = {
            name: url.text(name.capitalize(), name, f"all: {ranges(steps[column], 2)}", hint)
            for name, column, hint in (
                ("steps", "step", "Such as `11` or `11-13`."),
                ("ranks", "rank", "Such as `0,4-7`. The others are not shown, but still count as peers."),
            )
        }
    chosen = {name: tuple(numbers(name.capitalize(), text) or ()) for name, text in texts.items() if text}
    run = selected(selected(run, window or None, chosen.get("steps")), ranks=chosen.get("ranks"))
    kept(check_chosen, run)
    return run
