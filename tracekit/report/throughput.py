"""How much the job gets done, and whether its compute is what limits it."""

import math
from dataclasses import dataclass
from typing import Any

from tracekit.errors import TracekitError
from tracekit.job.account.ledger import mean_ns
from tracekit.job.counted_steps import mean_step_ns
from tracekit.job.job import Job
from tracekit.job.soundness import cannot_tell, sound_part
from tracekit.loaded import Loaded, job_of
from tracekit.model.step_bounds import WHOLE_TRACE
from tracekit.model.terms import Cause, Mode
from tracekit.summary.attribution import NO_OPERATOR
from tracekit.tables.device.gpu_peaks import Peaks
from tracekit.tables.device.throughput import compute_times, flop_totals
from tracekit.text import shorten

# Of the step. All else together could then gain at most a fifth, so only less or faster compute gains more.
_COMPUTE_BOUND = 0.8
_LEAST_LEADER = 0.02  # of the compute
_LEADERS = 2
_WIDEST_NAME = 50
_CLASS_WORDS = {
    "gemm": "matrix products",
    "convolution": "convolutions",
    "attention": "attention",
    "optimizer": "the optimizer",
    "copy": "copies",
    "other": "unclassified kernels",
}


@dataclass(frozen=True)
class Given:
    """What the user knows about the job, and the traces do not. Sizes are those of all ranks together."""

    samples_per_step: float | None = None
    tokens_per_step: float | None = None
    peaks: Peaks | None = None

    def __post_init__(self) -> None:
        for unit, amount in self.sizes.items():
            if not 0 < amount < math.inf:
                raise TracekitError(
                    f"--{unit}-per-step is {amount:g}. Give the positive number of {unit} that all ranks "
                    "together train on in one step."
                )

    @property
    def sizes(self) -> dict[str, float]:
        sizes = {"samples": self.samples_per_step, "tokens": self.tokens_per_step}
        return {unit: amount for unit, amount in sizes.items() if amount is not None}


NOTHING_GIVEN = Given()


def basis_of(run: Loaded) -> Job:
    """The ranks and steps that the findings rest on. All shares in the verdict are of their mean step."""
    return sound_part(job_of(run))


def throughput(run: Loaded, given: Given = NOTHING_GIVEN) -> dict[str, Any]:
    """The JSON report's `throughput`. Rates are over the mean counted step; what is unknown is None."""
    job = basis_of(run)
    has_steps = job.step_source != WHOLE_TRACE
    if given.sizes and not has_steps:
        raise TracekitError(
            f"{job.files[0].summary.info.path} has no steps, so a size per step gives no rate. "
            "Name the span of one step with --step-marker."
        )
    step_s = math.nan if cannot_tell(job_of(run)) else max(mean_step_ns(job), 1) / 1e9
    totals = flop_totals(job, given.peaks).astype(float).mean(skipna=False)
    figures = {
        "model_flops_utilisation": totals["model_flops_utilisation"],
        "model_tflop_per_s": totals["model_tflop"] / step_s,
        "covered_share": totals["covered_share"],
        "samples_per_s": given.sizes.get("samples", math.nan) / step_s,
        "tokens_per_s": given.sizes.get("tokens", math.nan) / step_s,
    }
    known = {key: None if math.isnan(value) else float(value) for key, value in figures.items()}
    return known | {"compute_bound": _compute_share(run) >= _COMPUTE_BOUND}


def throughput_text(run: Loaded, given: Given = NOTHING_GIVEN) -> str:
    """A sentence with the figures that are known; '' if there is none."""
    figures = throughput(run, given)
    parts = [
        f"{_rate(figures[f'{unit}_per_s'])} {unit} per second"
        for unit in given.sizes
        if figures[f"{unit}_per_s"]
    ]
    if (utilisation := figures["model_flops_utilisation"]) is not None:
        limit = "" if round(figures["covered_share"], 2) == 1 else "at least "
        device = "rank" if job_of(run).mode == Mode.CPU else "GPU"
        parts.append(
            f"model FLOPs utilisation {limit}{utilisation:.1%} "
            f"({_rate(figures['model_tflop_per_s'])} TFLOP/s per {device})"
        )
    return f"Throughput while profiled: {'; '.join(parts)}." if parts else ""


def compute_bound_text(run: Loaded) -> str:
    """A sentence on what leads the compute, if the job is compute-bound; else ''."""
    share = _compute_share(run)
    if not share >= _COMPUTE_BOUND:
        return ""
    job = basis_of(run)
    if job.mode == Mode.CPU:
        times = compute_times(job, "operator")
        leaders = times["share"].rename(lambda name: f"`{shorten(name or NO_OPERATOR, _WIDEST_NAME)}`")
    else:
        times = compute_times(job, "kernel_class")
        leaders = times["share"].rename(lambda name: _CLASS_WORDS.get(name, f"{name} kernels"))
    named = [f"{name} ({part:.0%} of it)" for name, part in leaders.head(1).items()]
    named += [
        f"{name} ({part:.0%})" for name, part in leaders.iloc[1:_LEADERS].items() if part >= _LEAST_LEADER
    ]
    return f"The job is compute-bound: compute takes {share:.0%} of the step, led by {' and '.join(named)}."


def _compute_share(run: Loaded) -> float:
    """0 where events are missing, so that the traces cannot tell."""
    job = basis_of(run)
    return 0.0 if cannot_tell(job_of(run)) else mean_ns(job, Cause.COMPUTE) / max(mean_step_ns(job), 1)


def _rate(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}"
