"""What in the traces limits the answers?"""

from collections.abc import Iterator

from tracekit.job.comm.stages import may_hide_a_pipeline
from tracekit.job.comm.waits import waits
from tracekit.job.counted_steps import only_warm_up, weights
from tracekit.job.job import File, Job
from tracekit.job.record_warnings import record_warnings
from tracekit.job.soundness import files_left_out, sound_part
from tracekit.model.terms import Mode
from tracekit.model.trace import TraceWarning
from tracekit.model.vocabulary.spans import is_c10d_call
from tracekit.text import plural, rank_list

SIMULATED = "These traces are simulated. They did not run on a GPU."
_FILES_NAMED = 3
# A few collectives at the edges of a recording never match. Above this share, waits may be missed.
_MOST_UNMATCHED = 0.05


def quality_warnings(job: Job) -> list[TraceWarning]:
    simulated = [TraceWarning("simulated", SIMULATED)] if job.simulated else []
    return [*simulated, *_from_files(job), *record_warnings(job), *_about_files(job), *_about_peers(job)]


def _about_files(job: Job) -> Iterator[TraceWarning]:
    if only_warm_up(job):
        yield TraceWarning(
            "only_warm_up",
            "Only warm-up counts in these traces, so tables and predictions do not describe a steady step.",
        )
    if filtered := [file.rank for file in job.files if "filtered" in file.summary.features]:
        yield TraceWarning(
            "dropped_events",
            f"The traces of {rank_list(filtered)} lack many operators, as if sampled or filtered. "
            "Their idle time may not be real, so no finding rests on them. Analyse the original files.",
        )
    if left_out := [file.rank for file in files_left_out(job)]:
        yield TraceWarning(
            "files_left_out",
            f"Blame, findings and predictions leave out {plural(len(left_out), 'file')} of "
            f"{rank_list(left_out)}, as cut off, filtered, or lacking steps or device events. "
            "A fault there would go unseen, or look like slow communication.",
        )
    if renumbered := [file.rank for file in job.files if file.numbers_ahead]:
        yield TraceWarning(
            "step_numbers_differ",
            f"The steps of {rank_list(renumbered)} are numbered differently from those that ran beside them, "
            "and are shown with the others' numbers. Call the profiler's `step` equally often on all ranks.",
        )
    if unseen := [file.rank for file in job.files if _lacks_its_collectives(file)]:
        yield TraceWarning(
            "missing_collectives",
            f"The traces of {rank_list(unseen)} start collectives, but hold none of gloo's spans for them. "
            "Waiting for other ranks then looks like time in Python. Analyse the original files.",
        )
    if several := [file.rank for file in job.files if file.summary.devices > 1]:
        yield TraceWarning(
            "several_devices",
            f"The work of several GPUs is merged on {rank_list(several)}: idle means that all were idle.",
        )


def _lacks_its_collectives(file: File) -> bool:
    summary = file.summary
    if summary.mode != Mode.CPU or len(summary.collectives):
        return False
    return any(map(is_c10d_call, summary.cell_names.operators))


def _about_peers(job: Job) -> Iterator[TraceWarning]:
    job = sound_part(job)
    if may_hide_a_pipeline(job):
        yield TraceWarning(
            "possible_pipeline",
            "The ranks run different programs, and send or receive for reasons that are not recorded. "
            "If this is a pipeline, its bubble counts as wait and transfer. Profile with CPU activity too.",
        )
    rows = waits(job)
    rows = rows[rows["launched"] & (weights(job, rows["step_index"]) > 0) & (rows["group_size"] != 1)]
    unmatched = int((~rows["matched"]).sum())
    if len(job.ranks) > 1 and unmatched > _MOST_UNMATCHED * len(rows):
        yield TraceWarning(
            "unmatched_collectives",
            f"{unmatched:,} of {plural(len(rows), 'collective')} could not be matched across ranks, "
            "so any wait in them counts as transfer. `tracekit collect` records their groups and peers.",
        )


def _from_files(job: Job) -> list[TraceWarning]:
    """The files' own warnings; of many with one code, the first few and a count."""
    by_code: dict[str, list[TraceWarning]] = {}
    for file in job.files:
        for warning in file.summary.info.warnings:
            by_code.setdefault(warning.code, []).append(warning)
    return [warning for same in by_code.values() for warning in abridged(same)]


def abridged(same: list[TraceWarning]) -> list[TraceWarning]:
    if len(same) <= _FILES_NAMED + 1:
        return same
    return [
        *same[:_FILES_NAMED],
        TraceWarning(same[0].code, f"The same goes for {len(same) - _FILES_NAMED:,} more files."),
    ]
