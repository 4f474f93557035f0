"""Where did every nanosecond of each step go?"""

import numpy as np
import pandas as pd

from tracekit.job.comm.waits import held_up
from tracekit.job.counted_steps import job_steps, per_step
from tracekit.job.job import Job, once
from tracekit.model.arrays import group, sum_by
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
    for index, file in enumerate(job.files):
        own_steps = result[job.first_step_index[index] :]
        rows = file.summary.ledger
        own_steps[rows.step, rows.phase, rows.cause] = rows.time_ns

        # The summary could not split its exposed communication, because that needs the peers.
        exposed = file.summary.exposed
        in_bubble, in_any_wait = held_up(job, index)
        bubble_ns = in_bubble.covered(exposed.start, exposed.end)
        held_ns = in_any_wait.covered(exposed.start, exposed.end)
        parts = {
            Cause.PIPELINE_BUBBLE: bubble_ns,
            Cause.COMM_WAIT: held_ns - bubble_ns,
            Cause.COMM_TRANSFER: exposed.end - exposed.start - held_ns,
        }
        codes, first = group(exposed.step, exposed.phase)
        for cause, time_ns in parts.items():
            own_steps[exposed.step[first], exposed.phase[first], cause] = sum_by(codes, time_ns, len(first))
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
