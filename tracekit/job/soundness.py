"""Which files can blame, findings and predictions rest on?"""

from collections import Counter
from dataclasses import replace

from tracekit.job.counted_steps import device_unseen, job_steps
from tracekit.job.job import File, Job, once


@once
def unsound_files(job: Job) -> list[File]:
    """The files that cannot be compared with the others. Events are unsorted, so a cut harms every step."""
    usual_source = Counter(file.summary.step_source for file in job.files).most_common(1)[0][0]
    steps = job_steps(job)
    without_device_records = set(steps["file"][steps["file_left_out"]])
    return [
        file
        for index, file in enumerate(job.files)
        if index in without_device_records
        or file.summary.step_source != usual_source
        or "filtered" in file.summary.features
        or any(warning.code == "truncated" for warning in file.summary.info.warnings)
    ]


@once
def sound_part(job: Job) -> Job:
    """What blame, findings and predictions rest on: the job without its unsound files, if any remain.

    It always shows all its ranks, whichever were chosen.
    """
    unsound = {id(file) for file in unsound_files(job)}
    files = [file for file in job.files if id(file) not in unsound]
    numbers = {number for file in files for number in file.summary.steps.step.tolist()}
    if not unsound or not numbers & (job.chosen_steps or numbers):
        return job if job.chosen_ranks is None else replace(job, chosen_ranks=None)
    world_size = job.world_size or job.ranks[-1] + 1
    return replace(job, files=files, world_size=world_size, chosen_ranks=None, memo={})


def sound_choice(job: Job) -> Job:
    """The sound part, showing the chosen ranks. If it has none of them, the job itself."""
    sound = sound_part(job)
    if job.chosen_ranks is None:
        return sound
    chosen = job.chosen_ranks.intersection(sound.ranks)
    return replace(sound, chosen_ranks=chosen) if chosen else job


def files_left_out(job: Job) -> list[File]:
    """The files that `sound_part` lacks."""
    kept = {id(file) for file in sound_part(job).files}
    return [file for file in job.files if id(file) not in kept]


def cannot_tell(job: Job) -> bool:
    """Whether so much is missing that no finding could be trusted."""
    sound = sound_part(job)
    return bool(unsound_files(sound)) or device_unseen(sound)


def can_replay(job: Job) -> bool:
    return not device_unseen(sound_part(job))
