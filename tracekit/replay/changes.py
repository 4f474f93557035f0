"""The edit that each change which a user can ask about stands for."""

import math
import re
from dataclasses import replace
from numbers import Integral, Real

import numpy as np

from tracekit.errors import TracekitError
from tracekit.job.comm.stages import stage_count
from tracekit.job.counted_steps import job_steps
from tracekit.job.job import Job
from tracekit.job.peers.peers import peer_codes
from tracekit.model.columns import Array
from tracekit.model.terms import Cause, Owner
from tracekit.replay import edits
from tracekit.replay.needless import without_needless
from tracekit.replay.options import Change as Change
from tracekit.replay.options import flag_of
from tracekit.replay.recomputation import with_recomputation, without_recomputation
from tracekit.replay.rewrites.configuration import Configuration, DoesNotApply
from tracekit.replay.rewrites.schedules import schedule_named
from tracekit.replay.simulate import Edit, Replay
from tracekit.text import rank_list

# Limits far beyond any real job. They keep a predicted time within 64 bits of nanoseconds.
_SMALLEST_SPEEDUP = 0.001
_COUNTS = {"microbatches": (1, 100_000), "prefetch": (0, 100_000), "data_parallel": (1, 1_000_000)}
_AMOUNTS = {"bucket_mb": (1e-6, 1e9), "bandwidth": (1e-4, 1e6), "batch_scale": (1e-4, 1e4)}
_WORDS = {"recompute": ("on", "off"), "shard": ("optimizer", "all")}


def has_peers(job: Job, ranks: tuple[int, ...]) -> bool:
    fixed, peers = job_steps(job)["rank"].isin(ranks).to_numpy(), peer_codes(job)
    return bool(np.isin(peers[fixed], peers[~fixed]).any())


def edit_for(replay: Replay, change: Change) -> Edit:
    """Raises `DoesNotApply`, here or once the edit is run, if the job has no use for an option."""
    job = replay.job
    _check(job, change)
    confined = edits.on_ranks(replay, change.on_ranks or job.ranks)
    edit = Edit(np.ones(len(replay.labels)), configuration=_configuration(change))
    for cause, by in (
        (Cause.HOST_DISPATCH, math.inf if change.no_host_overhead else 1),
        (Cause.DATA_LOADING, math.inf if change.no_data_loading else 1),
        (Cause.COMM_TRANSFER, change.comm_speedup or 1),
        (Cause.COMPUTE, change.compute_speedup or 1),
    ):
        edit *= replay.scaled(edits.caused_by(replay, cause) & confined, 1 / by)
    for pattern, by in change.speedup.items():
        edit *= replay.scaled(_matching(replay, pattern, confined), 1 / by)
    for word in change.no_host_time:
        edit *= replay.scaled(_host_time_of(replay, word) & confined, 0)
    if change.remove:
        edit *= without_needless(replay, change.remove, confined)
    if change.recompute:
        edit *= (with_recomputation if change.recompute == "on" else without_recomputation)(replay)
    if change.hide_copies:
        edit *= edits.hidden_copies(replay, confined)
    if change.fix_rank:
        edit *= edits.fixed_ranks(replay, change.fix_rank)
    if change.balance_stages:
        edit *= edits.balanced_stages(replay)
    return edit


def _configuration(change: Change) -> Configuration:
    wanted = Configuration() | change
    return wanted if change.schedule is None else replace(wanted, schedule=schedule_named(change.schedule))


def _check(job: Job, change: Change) -> None:
    if absent := {*change.fix_rank, *change.on_ranks} - set(job.ranks):
        raise TracekitError(f"There is no trace of {rank_list(absent)}. Choose among {rank_list(job.ranks)}.")
    for by in (change.comm_speedup, change.compute_speedup, *change.speedup.values()):
        if by is not None and not by >= _SMALLEST_SPEEDUP:
            raise TracekitError(f"{by:g} is no speed-up. Give 2 for twice as fast, or 0.5 for half as fast.")
    for limits, kind, noun in ((_COUNTS, Integral, "whole number"), (_AMOUNTS, Real, "number")):
        for name, (least, most) in limits.items():
            value = getattr(change, name)
            if value is not None and not (isinstance(value, kind) and least <= float(value) <= most):
                raise TracekitError(f"{flag_of(name)} {value}: give a {noun} from {least:g} to {most:,.0f}.")
    for name, words in _WORDS.items():
        if getattr(change, name) not in (None, *words):
            raise TracekitError(
                f"{flag_of(name)} {getattr(change, name)}: give `{words[0]}` or `{words[1]}`."
            )
    if change.fix_rank and not has_peers(job, change.fix_rank):
        raise DoesNotApply(
            f"No other recorded rank does the work of {rank_list(change.fix_rank)}, so there is no peer to "
            "compare it with. Try --balance-stages, or --compute-speedup with --on-ranks."
        )
    if change.balance_stages and stage_count(job) < 2:
        raise DoesNotApply("--balance-stages needs the traces of at least two pipeline stages.")


def _matching(replay: Replay, pattern: str, among: Array) -> Array:
    try:
        chosen = edits.named(replay, re.compile(pattern)) & among
    except re.error as error:
        raise TracekitError(
            f"`{pattern}` is no regular expression: {error}. Escape special characters with \\."
        ) from None
    if not chosen.any():
        raise TracekitError(
            f"No kernel, operator or annotation matches `{pattern}`. `analyze --show kernels` lists names."
        )
    return np.asarray(chosen)


def _host_time_of(replay: Replay, word: str) -> Array:
    """The labels of the owner that a user means by `DTensor`, `fsdp` or `data-loader`."""
    name = word.strip().lower().replace("-", "_")
    present = [owner.word for owner in Owner if edits.owned_by(replay, owner).any()]
    if name not in present:
        why = "spent no host time in this run" if name in Owner.words() else "is no owner of host time"
        raise DoesNotApply(f"--no-host-time: `{word}` {why}. Choose among {', '.join(present)}.")
    return edits.owned_by(replay, Owner[name.upper()])
