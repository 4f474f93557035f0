"""Where did every nanosecond of each step go?"""

import numpy as np
import pandas as pd

from tracekit.job.account.cells import cells
from tracekit.job.counted_steps import job_steps, per_step
from tracekit.job.job import Job, once
from tracekit.model.columns import Array
from tracekit.model.table import Table
from tracekit.model.terms import CAUSE_WORDS, Cause, Phase

CAUSE_COLUMNS = {
    f"{cause}_us": f"Time that the device was {words.meaning}." for cause, words in CAUSE_WORDS.items()
}

LEDGER = Table(
    "ledger",
    "Each rank's mean counted step, by cause.",
    {"rank": "The rank.", "step_us": "The mean length of its counted steps.", **CAUSE_COLUMNS},
)
PHASES = Table(
    "phases",
    "The ledger by phase. Device work belongs to the phase that launched it.",
    {
        "rank": "The rank.",
        "phase": "`data`, `forward`, `backward`, `optimizer`, `checkpoint` or `other`.",
        "time_us": "Its mean time per counted step.",
        **CAUSE_COLUMNS,
    },
)


@once
def cause_times_by_phase(job: Job) -> Array:
    """Nanoseconds, indexed by step, phase and cause."""
    result = np.zeros((job.first_step_index[-1], len(Phase), len(Cause)), np.int64)
    rows = cells(job)
    np.add.at(result, (rows["step_index"], rows["phase"], rows["cause"]), rows["time_ns"].to_numpy())
    return result


@once
def cause_times(job: Job) -> Array:
    """Nanoseconds, indexed by step and cause."""
    return np.asarray(cause_times_by_phase(job).sum(axis=1))


def mean_ns(job: Job, *causes: Cause) -> float:
    """The time that the causes take per counted step, as a mean over all ranks."""
    weight = job_steps(job)["weight"].to_numpy()
    return float(cause_times(job)[:, list(causes)].sum(axis=1) @ weight / weight.sum())


def cause_columns(times: Array) -> dict[str, Array]:
    return {f"{cause.word}_ns": times[:, cause] for cause in Cause}


@once
def ledger(job: Job) -> pd.DataFrame:
    columns = cause_columns(cause_times(job)) | {"step_ns": job_steps(job)["duration_ns"].to_numpy()}
    rows = pd.DataFrame({"rank": job_steps(job)["rank"], "step_index": job_steps(job).index, **columns})
    return LEDGER.frame(per_step(job, rows, ["rank"], list(columns)).sort_values("rank"))


def phases(job: Job) -> pd.DataFrame:
    times = cause_times_by_phase(job).reshape(-1, len(Cause))
    step_index, phase = np.divmod(np.arange(len(times)), len(Phase))
    columns = cause_columns(times) | {"time_ns": times.sum(axis=1)}
    rows = pd.DataFrame(
        {
            "rank": job_steps(job)["rank"].to_numpy()[step_index],
            "step_index": step_index,
            "phase": phase,
            **columns,
        }
    )
    means = per_step(job, rows, ["rank", "phase"], list(columns)).sort_values(["rank", "phase"])
    return PHASES.frame(means.assign(phase=Phase.spell(means["phase"].to_numpy()))[means["time_ns"] > 0])
