"""Windows whose steps take different times. A mean would describe neither, so only the slow ones count."""

from collections.abc import Callable
from dataclasses import dataclass

from tracekit.job.counted_steps import counted_steps
from tracekit.job.job import Job
from tracekit.job.slower import Margin, is_slower
from tracekit.model.trace import TraceWarning
from tracekit.text import duration, numbered

# Windows of a steady job differ by up to a fifth on a busy host. One step gives no range, so it needs more.
_DIFFERENT = Margin(share=0.25, share_of_one=0.5, ranges=0)
_DIFFERENT_FOR_ONE_STEP = Margin(share=0.5, share_of_one=0.5, ranges=0)
_LISTED_SINGLY = 8  # The times of more windows are given as ranges.


@dataclass(frozen=True)
class Difference:
    baseline: int  # the earliest of the fast windows
    slow: tuple[int, ...]
    step_us: dict[int, float]  # each window's median step
    usual: tuple[int, ...] = ()  # the fast windows, if each slow one holds only a spike
    spike_step: int | None = None  # of the last slow window, in that case

    @property
    def counted(self) -> tuple[int, ...]:
        return self.usual or self.slow

    @property
    def warning(self) -> TraceWarning:
        groups = [[window] for window in self.step_us]
        if len(groups) > _LISTED_SINGLY:
            groups = [[window for window in self.step_us if window not in self.slow], list(self.slow)]
        times = ", ".join(map(self._time_text, groups))
        return TraceWarning(
            "windows_differ",
            f"The windows differ, so they are not pooled: a step takes {times}. Findings and means describe "
            f"{numbered('window', self.counted)}. Choose another with --window.",
        )

    def _time_text(self, windows: list[int]) -> str:
        times = [self.step_us[window] for window in windows]
        extremes = dict.fromkeys([duration(min(times)), duration(max(times))])
        return f"{' to '.join(extremes)} in {numbered('window', windows)}"


def difference(job: Job, is_spike: Callable[[int], bool]) -> Difference | None:
    """None if the windows agree. `is_spike` says of a slow step whether those around it were fast."""
    if len(set(job.window.tolist())) < 2:
        return None
    steps = counted_steps(job)
    by_step = steps.groupby(["window", "key"])["duration_ns"].median() / 1000
    by_window = by_step.groupby("window")
    windows = by_window.agg(["median", "size"])
    fastest = by_window.get_group(windows["median"].idxmin())
    slower = windows[
        [
            is_slower(own, fastest, _DIFFERENT if len(own) > 1 else _DIFFERENT_FOR_ONE_STEP)
            for _, own in by_window
        ]
    ]
    if not len(slower):
        return None
    # A window of one step holds a spike. A lasting slowdown costs more, even if its steps are shorter.
    lasting = slower[slower["size"] > 1]
    candidates = lasting if len(lasting) else slower
    slow = candidates[candidates["median"] * (1 + _DIFFERENT.share) > candidates["median"].max()]
    baseline = windows.index.difference(slower.index).min()
    step_us = dict(zip(windows.index.tolist(), windows["median"].tolist(), strict=True))
    slow_windows = tuple(slow.index.tolist())
    numbers = steps["step"][steps["window"].isin(slow_windows)].unique().tolist()
    if len(lasting) or not all(map(is_spike, numbers)):
        return Difference(int(baseline), slow_windows, step_us)
    usual = tuple(windows.index.difference(slower.index).tolist())
    return Difference(int(baseline), slow_windows, step_us, usual, spike_step=max(numbers))
