"""The sidebar's choice of window, steps and ranks, for every page and both sides of a comparison."""

from dataclasses import dataclass

from tracekit.loaded import Loaded, has_traces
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


def controls(run: Loaded) -> Filters:
    if not has_traces(run):
        return Filters()
    steps = kept(Loaded.steps, run)
    windows = sorted(set(steps["window"]))
    window = 0  # all of them
    if len(windows) > 1:
        window = url.choice(
            "Window",
            "window",
            [0, *windows],
            title=lambda one: str(one or _ALL),
            resets=("steps", *url.TIED_TO_STEPS),
        )
    if window:
        steps = steps[steps["window"] == window]
    step_text = url.text(
        "Steps",
        "steps",
        placeholder=f"{_ALL}: {ranges(steps['step'], 2)}",
        hint="Such as `11` or `11-13`.",
        resets=url.TIED_TO_STEPS,
    )
    rank_text = url.text(
        "Ranks",
        "ranks",
        placeholder=f"{_ALL}: {ranges(steps['rank'], 2)}",
        hint="Such as `0,4-7`. The others are not shown, but still count as peers.",
    )
    return Filters(window or None, steps=_chosen("Steps", step_text), ranks=_chosen("Ranks", rank_text))


def _chosen(label: str, text: str) -> tuple[int, ...] | None:
    text = text.strip(", ")
    if text.lower() in ("", _ALL):
        return None
    return tuple(numbers(label, text) or ())
