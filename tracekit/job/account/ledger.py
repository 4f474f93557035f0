"""Where did every nanosecond of each step go?"""

import numpy as np
import pandas as pd

from tracekit.job.account.cells import cells
from tracekit.job.counted_steps import job_steps, per_step, typical_step_ns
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
def cause_times(job: Job) -> Array:
    """Nanoseconds, indexed by step and cause."""
    result, rows = np.zeros((job.step_count, len(Cause)), np.int64), cells(job)
    np.add.at(result, (rows["step_index"], rows["cause"]), rows["time_ns"].to_numpy())
    return result


def mean_ns(job: Job, *causes: Cause) -> float:
    """The time that the causes take per counted step, as a mean over all ranks."""
    weight = job_steps(job)["weight"].to_numpy()
    return float(cause_times(job)[:, list(causes)].sum(axis=1) @ weight / weight.sum())


def cause_columns(times: Array) -> dict[str, Array]:
    return {f"{cause.word}_ns": times[:, cause] for cause in Cause}


def _by_cause(job: Job, keys: list[str]) -> pd.DataFrame:
    """The mean counted step by `keys`, with a column for each cause, and their sum as `time_ns`."""
    means = per_step(job, cells(job), [*keys, "cause"], ["time_ns"]).set_index([*keys, "cause"])["time_ns"]
    times = means.unstack(fill_value=0).reindex(columns=range(len(Cause)), fill_value=0.0)
    return pd.DataFrame(cause_columns(times.to_numpy()), times.index).assign(time_ns=times.sum(axis=1))


@once
def ledger(job: Job) -> pd.DataFrame:
    ranks = pd.Index(typical_step_ns(job).index, name="rank")  # A step of no length has no cell.
    rows = _by_cause(job, ["rank"]).reindex(ranks, fill_value=0.0).reset_index()
    return LEDGER.frame(rows.assign(step_ns=rows["time_ns"]))


def phases(job: Job) -> pd.DataFrame:
    rows = _by_cause(job, ["rank", "phase"]).reset_index()
    return PHASES.frame(rows.assign(phase=Phase.spell(rows["phase"].to_numpy()))[rows["time_ns"] > 0])
