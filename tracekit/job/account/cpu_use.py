"""How long was each training thread kept off its core, by the figures that `collect` read from Linux?"""

import msgspec
import numpy as np
import pandas as pd

from tracekit.job.account.ledger import cause_times
from tracekit.job.counted_steps import job_steps
from tracekit.job.job import File, Job, once
from tracekit.model.collector_notes import Count, noted
from tracekit.model.terms import HOST_CAUSES, Cause, Mode

_TIMES = ["cpu_ns", "delay_ns", "process_ns"]


class CpuUse(msgspec.Struct):
    """One rank's, in one window."""

    # A step's number; the training thread's CPU time and run-queue delay; the process's CPU time. In us.
    steps: list[tuple[Count, Count, Count, Count]]
    torch_threads: Count
    cores: Count  # that it may run on
    first_core: Count = 0
    quota_cores: float | None = None
    throttled_us: Count = 0


def cpu_use(file: File) -> CpuUse | None:
    return noted(file.summary.info, "cpu", CpuUse)


@once
def time_off_core(job: Job) -> pd.DataFrame:
    """By step index, 0 where nothing was recorded.

    `cpu_ns`, `delay_ns` and `process_ns` are as recorded. `lost_ns` is the part of the delay that slowed the
    thread's own work, and `lost_share` is its share of the time in which the thread wanted to run.
    """
    steps = job_steps(job)
    recorded = [
        (index, number - file.numbers_ahead, *(1000 * us for us in times))
        for index, file in enumerate(job.files)
        if (use := cpu_use(file))
        for number, *times in use.steps
    ]
    times = pd.DataFrame(recorded, columns=["file", "step", *_TIMES], dtype=np.int64)
    rows = steps[["file", "rank", "step", "counted", "weight"]].merge(
        times.drop_duplicates(["file", "step"]), on=["file", "step"], how="left"
    )
    rows = rows.fillna(0).assign(step_index=steps.index)

    rows["lost_ns"] = np.minimum(rows["delay_ns"], steps["duration_ns"])
    if job.mode == Mode.CPU:
        # A thread that waited for gloo queues behind gloo's threads on waking. That is communication.
        own_work_ns = cause_times(job)[:, [Cause.COMPUTE, *HOST_CAUSES]].sum(axis=1)
        rows["lost_ns"] = np.clip(own_work_ns - rows["cpu_ns"], 0, rows["lost_ns"])
    rows["lost_share"] = rows["lost_ns"] / np.maximum(rows["cpu_ns"] + rows["lost_ns"], 1)
    return rows


def ranks_sharing_cores(job: Job, file: File) -> list[int]:
    """The recorded ranks, itself among them, that are on its host and not pinned to other cores."""

    def place(one: File) -> tuple[str, int | None]:
        use = cpu_use(one)
        return one.summary.info.host, use.first_core if use else None

    own_place, host = place(file), file.summary.info.host
    return sorted(
        {one.rank for one in job.files if one.summary.info.host == host and place(one) == own_place}
    )
