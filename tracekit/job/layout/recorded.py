"""The layout as the framework stated it to `tracekit collect`."""

import msgspec

from tracekit.job.job import Job, once
from tracekit.model.collector_notes import Count, noted


class RecordedLayout(msgspec.Struct, frozen=True):
    """Degrees of parallelism: 1 if the job has none of that kind, and 0 if the framework did not say."""

    data: Count = 0
    tensor: Count = 0
    pipeline: Count = 0
    context: Count = 0
    expert: Count = 0
    zero_stage: Count | None = None


@once
def recorded_layout(job: Job) -> RecordedLayout:
    stated = (noted(file.summary.info, "layout", RecordedLayout) for file in job.files)
    return next((layout for layout in stated if layout is not None), RecordedLayout())


def zero_stage(job: Job) -> int | None:
    """0 for a job that is known to shard nothing in ZeRO's way; None if the stage is unknown."""
    return 3 if "zero3" in job.features else recorded_layout(job).zero_stage
