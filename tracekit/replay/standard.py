"""The changes that `whatif` tries when it is given none, and the best value of each setting."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from tracekit.job.account.ledger import cause_times, mean_ns
from tracekit.job.comm.redundancy import redundancy
from tracekit.job.comm.stages import pipelined, stage_count
from tracekit.job.comm.waits import waits
from tracekit.job.job import Job
from tracekit.job.layout.pipeline import schedule
from tracekit.job.peers.blame import blame
from tracekit.model.terms import Cause
from tracekit.replay.changes import Change, edit_for, has_peers
from tracekit.replay.needless import REMOVABLE
from tracekit.replay.rewrites.configuration import DoesNotApply
from tracekit.replay.rewrites.data_parallel import bucket_rows, gather_rows
from tracekit.replay.rewrites.schedules import SCHEDULES
from tracekit.replay.simulate import Replay
from tracekit.summary.avoidable.rows import Reason

_MOST_FIXED = 8  # more slow ranks than a node holds are no stragglers
_WORTH_A_ROW = 0.01  # of the step; a change that does not fit every job is listed only if it saves this much
_NEARLY_BEST = 0.9  # of the best saving; a smaller change that saves this much is preferred
_NO_DIFFERENCE = 0.002  # of the step; replay cannot tell changes apart more finely
# The values tried, the smallest change first. Each costs a replay. More than four times as many microbatches
# is further than one trace can predict, and few batches divide so finely.
_MORE_MICROBATCHES = (2, 4)
_BUCKETS_MB = (25, 10, 100, 3, 400, 1, 0.25)
_PREFETCH_DEPTHS = (1, 2)


def standard_changes(replay: Replay, on_ranks: tuple[int, ...]) -> list[Change]:
    job = replay.job
    speedups = [Change(no_host_overhead=True), Change(compute_speedup=2)]
    if cause_times(job)[:, Cause.DATA_LOADING].any():
        speedups.append(Change(no_data_loading=True))
    if len(waits(job)):
        speedups.append(Change(comm_speedup=2))
    if mean_ns(job, Cause.MEMORY) >= _WORTH_A_ROW * replay.baseline_ns:
        speedups += _if_worth_a_row(replay, Change(hide_copies=True))
    for kind in REMOVABLE:
        speedups += _if_worth_a_row(replay, Change(remove=(kind,)))
    changes = [replace(change, on_ranks=on_ranks) for change in speedups] + _fixes_of_ranks(job, on_ranks)
    if on_ranks:
        return changes
    if stage_count(job) > 1:
        changes.append(Change(balance_stages=True))
    if len(job.ranks) > 1:
        changes += _if_worth_a_row(replay, Change(even_work=True))
    return changes + [best[0] for values in values_to_try(job).values() if (best := best_of(replay, values))]


def _if_worth_a_row(replay: Replay, change: Change) -> list[Change]:
    found = best_of(replay, [change])
    return [change] if found and found[1] >= _WORTH_A_ROW * replay.baseline_ns else []


def _fixes_of_ranks(job: Job, among: tuple[int, ...]) -> list[Change]:
    """The slowest rank; and, since ranks that are about as slow gain only when all are fixed, those too."""
    blamed = blame(job).query("excess_us > 0")
    blamed = blamed[blamed["rank"].isin(among or job.ranks)]
    about_as_slow = blamed["excess_us"] >= blamed["excess_us"].max() / 2
    slow = tuple(blamed["rank"][about_as_slow].tolist()[:_MOST_FIXED])
    together = [Change(fix_rank=tuple(sorted(slow)))] if len(slow) > 1 and has_peers(job, slow) else []
    return together + [Change(fix_rank=(rank,)) for rank in slow[:1]]


def values_to_try(job: Job) -> dict[str, list[Change]]:
    """For each setting that the job has, the changes of it that might pay."""
    plan, values = schedule(job), {}
    if pipelined(job):
        values["microbatches"] = [
            Change(microbatches=plan.microbatches * more) for more in _MORE_MICROBATCHES
        ]
        values["schedule"] = [Change(schedule=name) for name in SCHEDULES if name != plan.name]
    if len(bucket_rows(job)):
        now_mb = job.noted("settings").get("bucket_cap_mb")
        values["bucket_mb"] = [Change(bucket_mb=size) for size in _BUCKETS_MB if size != now_mb]
    if len(gather_rows(job)):
        values["prefetch"] = [Change(prefetch=depth) for depth in _PREFETCH_DEPTHS]
        values["keep_unsharded"] = [Change(keep_unsharded=True)]
    if (redundancy(job)["reason"] == Reason.REPEATED_REDUCTION).any():
        values["sync_once"] = [Change(sync_once=True)]
    return values


def best_of(replay: Replay, changes: Iterable[Change]) -> tuple[Change, float] | None:
    """The first of the changes that saves nearly as much as any, and its saving; None if none applies."""
    tried = []
    for change in changes:
        with suppress(DoesNotApply):
            tried.append((change, _saving_ns(replay, change)))
    if not tried:
        return None
    most_ns = max(saving_ns for _, saving_ns in tried)
    enough_ns = min(_NEARLY_BEST * most_ns, most_ns - _NO_DIFFERENCE * replay.baseline_ns)
    return next((change, saving_ns) for change, saving_ns in tried if saving_ns >= enough_ns)


def _saving_ns(replay: Replay, change: Change) -> float:
    step_ns = replay.job.remembered(
        ("step", str(change)), lambda: replay.run(edit_for(replay, change)).step_ns
    )
    return replay.baseline_ns - step_ns
