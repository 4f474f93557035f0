"""What the launches so far say about each command."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

import numpy as np

from tracekit.bench.intervals import ALPHA, Ratio, paired_ratio
from tracekit.bench.launch import Batch, Launch
from tracekit.bench.plan import LEAST_ROUNDS, LEAST_WARMUP, Settings, Variant
from tracekit.bench.sameness import CLOSE, SAME, UNKNOWN, Sameness, sameness

BASELINE, FASTER, SLOWER, EQUAL, UNCLEAR, FAILED = (
    "baseline",
    "faster",
    "slower",
    "equal",
    "unclear",
    "failed",
)
MARGIN = 0.02  # A smaller difference is not worth more launches.
_WIDEST_INTERVAL = 0.75  # Its radius, as a share of the difference. A wider one says too little of the size.
_STILL_WARMING = 1.25  # A first step that takes this much longer than the last ones is warm-up.


@dataclass
class Series:
    """A command's launches, by round."""

    variant: Variant
    launches: dict[int, Launch] = field(default_factory=dict)
    problem: str | None = None
    seconds: float = 0.0  # of its last launch


@dataclass(frozen=True)
class Result:
    variant: Variant
    launches: int
    speed: str
    sameness: Sameness
    problem: str | None = None
    step_us: float | None = None
    step: Ratio | None = None  # over the first command's
    peak_bytes: int | None = None
    memory_of: str | None = None
    peak: Ratio | None = None
    batch: Batch | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.step is None else self.step.value

    @property
    def ratio_low(self) -> float | None:
        return None if self.step is None else self.step.low

    @property
    def ratio_high(self) -> float | None:
        return None if self.step is None else self.step.high

    @property
    def training(self) -> str:
        return self.sameness.word

    @property
    def training_note(self) -> str:
        return self.sameness.note

    @property
    def is_win(self) -> bool:
        return self.speed == FASTER and self.training in (SAME, CLOSE)

    @property
    def is_clear(self) -> bool:
        """A difference counts as measured once its interval is narrow beside it."""
        if self.speed == UNCLEAR or self.sameness.needs_launches:
            return False
        if self.speed not in (FASTER, SLOWER):
            return True
        assert self.step is not None and self.step.high is not None
        radius = np.log(self.step.high / self.step.value)
        return bool(radius <= _WIDEST_INTERVAL * abs(np.log(self.step.value)))


@dataclass(frozen=True)
class Bench:
    results: list[Result]
    launches: int
    seconds: float
    steps: int | None  # per launch
    warmup: int | None
    interrupted: bool
    notes: list[str]


def timed_steps(all_series: Sequence[Series], settings: Settings) -> tuple[int, int] | None:
    """The first step that is timed, and the number of steps. They are the same in all launches."""
    launches = [launch for series in all_series for launch in series.launches.values()]
    if not launches:
        return None
    steps = min(launch.steps for launch in launches)
    if settings.warmup is not None:
        return settings.warmup, steps
    slow_starts = (_slow_start(series, steps) for series in all_series if series.launches)
    compiling = (launch.compiled_until for launch in launches)
    return max(min(max(steps // 3, *slow_starts, *compiling), 2 * steps // 3), LEAST_WARMUP), steps


def _slow_start(series: Series, steps: int) -> int:
    """The number of steps before the first one that is about as fast as the last third."""
    usual = np.median([launch.step_us[:, 1:steps].max(axis=0) for launch in series.launches.values()], axis=0)
    return 1 + int(np.argmax(usual <= _STILL_WARMING * np.median(usual[2 * len(usual) // 3 :])))


def results_of(all_series: Sequence[Series], settings: Settings) -> list[Result]:
    span = timed_steps(all_series, settings)
    alpha = ALPHA / max(len(all_series) - 1, 1)  # More commands must not mean more false claims.
    return [_result(series, all_series[0], span, alpha, settings) for series in all_series]


def _result(
    series: Series, baseline: Series, span: tuple[int, int] | None, alpha: float, settings: Settings
) -> Result:
    unknown = Sameness(UNKNOWN, "There is no launch of both commands to compare.")
    if span is None or not series.launches:
        return Result(series.variant, 0, FAILED if series.problem else UNCLEAR, unknown, series.problem)
    own = [series.launches[number] for number in _warm(list(series.launches))]
    rounds = _warm([number for number in series.launches if number in baseline.launches])
    pairs = [(baseline.launches[number], series.launches[number]) for number in rounds]
    step = peak = None
    if series is baseline:
        step = peak = Ratio(1.0, 1.0, 1.0)
    elif pairs:
        step = paired_ratio(
            [(one.mean_step_us(*span), other.mean_step_us(*span)) for one, other in pairs], alpha
        )
        if all(
            one.memory_of == other.memory_of and one.peak_bytes and other.peak_bytes for one, other in pairs
        ):
            peak = paired_ratio([(one.peak_bytes, other.peak_bytes) for one, other in pairs], alpha)
    batches = {launch.evidence.batch for launch in own if launch.evidence}
    return Result(
        series.variant,
        launches=len(series.launches),
        speed=FAILED if series.problem else BASELINE if series is baseline else speed_of(step),
        sameness=_sameness(baseline, series, settings) if pairs else unknown,
        problem=series.problem,
        step_us=geometric_mean(launch.mean_step_us(*span) for launch in own),
        step=step,
        peak_bytes=int(np.median([launch.peak_bytes for launch in own])),
        memory_of=own[0].memory_of,
        peak=peak,
        batch=batches.pop() if len(batches) == 1 else None,
    )


def _warm(rounds: list[int]) -> list[int]:
    """The first round fills the caches of the disk and the compiler, so it counts only if there are few."""
    return rounds[1:] if len(rounds) >= LEAST_ROUNDS else rounds


def speed_of(ratio: Ratio | None) -> str:
    if ratio is None or ratio.low is None or ratio.high is None:
        return UNCLEAR
    if ratio.low >= 1 - MARGIN and ratio.high <= 1 + MARGIN:
        return EQUAL
    if abs(ratio.value - 1) < MARGIN / 2:  # More launches would find it to be equal.
        return UNCLEAR
    return FASTER if ratio.high < 1 else SLOWER if ratio.low > 1 else UNCLEAR


def _sameness(baseline: Series, series: Series, settings: Settings) -> Sameness:
    name = baseline.variant.name
    if series is baseline:
        return Sameness(SAME, "The others are compared with it.")
    if series.problem:
        return Sameness(UNKNOWN, "A launch failed.")
    sides = [list(each.launches.values()) for each in (baseline, series)]
    ours, theirs = ([launch.evidence for launch in side if launch.evidence] for side in sides)
    if not ours or not theirs:
        why = sides[bool(ours)][-1].why_no_evidence
        note = f"The losses and parameters were not recorded: {why}."
        return Sameness(UNKNOWN, note, needs_launches=len(series.launches) < LEAST_ROUNDS)
    return sameness(ours, theirs, name, settings.allow_numerics)
