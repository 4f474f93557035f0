"""The sidebar's choice of window, steps and ranks, for every page and both sides of a comparison."""

from dataclasses import dataclass

import streamlit as st

from tracekit.loaded import Loaded, hang_of, has_traces, watched_of
from tracekit.report.overview import check_chosen
from tracekit.text import numbers, ranges
from tracekit_app import url
from tracekit_app.loading import kept, selected

_ALL = "all"


@dataclass(frozen=True)
class Filters:
    window: int | None = None
    steps: tuple[int, ...] | None = None
    ranks: tuple[int, ...] | None = None

    def apply(self, run: Loaded) -> Loaded:
        if self == Filters():
            return run
        # In two stages, since all choices of ranks share what is worked out for a choice of steps.
        chosen = selected(selected(run, window=self.window, steps=self.steps), ranks=self.ranks)
        kept(check_chosen, chosen)
        return chosen


def controls(run: Loaded, of_log: bool = False) -> None:
    """`of_log` offers the steps and ranks of the step log, of which the traces hold only some."""
    series = watched_of(run).series if of_log else None
    window = _window(run)
    if series is not None:
        step_numbers, ranks = f"1-{series.last_step}", ranges(series.by_rank["rank"].unique(), 2)
    elif has_traces(run):
        steps = kept(Loaded.steps, run)
        steps = steps[steps["window"] == window] if window else steps
        step_numbers, ranks = ranges(steps["step"], 2), ranges(steps["rank"], 2)
    else:
        url.put("steps", "")
        url.put("ranks", "")
        return
    url.text("Steps", "steps", f"{_ALL}: {step_numbers}", "Such as `11` or `11-13`.", url.TIED_TO_STEPS)
    hint = "Such as `0,4-7`. The others are not shown, but still count as peers."
    url.text("Ranks", "ranks", f"{_ALL}: {ranks}", hint, resets=("finding", "event"))


def _window(run: Loaded) -> int:
    """0 for all of them."""
    windows = sorted(set(kept(Loaded.steps, run)["window"])) if has_traces(run) else []
    if len(windows) < (1 if hang_of(run) else 2):  # Choosing a window shows the steps before a hang.
        url.put("window", "")
        return 0
    resets = ("steps", *url.TIED_TO_STEPS)
    return url.choice("Window", "window", [0, *windows], title=lambda one: str(one or _ALL), resets=resets)


def current() -> Filters:
    """What the controls are set to."""
    window = int(st.query_params.get("window", 0))
    return Filters(window or None, steps=_numbers("steps"), ranks=_numbers("ranks"))


def _numbers(name: str) -> tuple[int, ...] | None:
    text = st.query_params.get(name, "").strip(", ")
    if text.lower() in ("", _ALL):
        return None
    return tuple(numbers(name.capitalize(), text) or ())
