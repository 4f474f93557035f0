"""From the account to the findings. The rules claim what they know; a large rest is a hotspot."""

from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd

from tracekit.findings import hotspots
from tracekit.findings.claims import without
from tracekit.findings.finding import Finding
from tracekit.findings.large_jobs import for_replay, replay_loading
from tracekit.findings.noise import MIN_SAVING_SHARE
from tracekit.findings.price import priced
from tracekit.findings.rules import (
    attention_backend,
    checkpoint,
    cpu_contention,
    data_loading,
    debug_mode,
    device_gaps,
    duplicate_data,
    exposed_comm,
    exposed_copies,
    gc_pause,
    gil_contention,
    host_bound,
    host_leader,
    host_sync,
    math_precision,
    padding,
    pipeline_bubble,
    recompiles,
    recomputation,
    redundant_comm,
    repeated_compute,
    slow_kernel,
    slow_link,
    small_collectives,
    stage_imbalance,
    straggler,
    uneven_work,
    unfused_optimizer,
    unused_compute,
)
from tracekit.findings.spots import whole_account
from tracekit.findings.suspect import Suspect
from tracekit.job.counted_steps import mean_step_ns
from tracekit.job.job import Job
from tracekit.job.peers.excess import NAMED_FAULTS
from tracekit.job.soundness import cannot_tell
from tracekit.replay.simulate import Replay

Rule = Callable[[Job, pd.DataFrame], list[Suspect]]  # It is given the cells that are still unclaimed.

# Causes stand before their symptoms: each rule sees only what those above it leave.
RULES: tuple[Rule, ...] = (
    cpu_contention.find,
    gil_contention.find,
    recompiles.find,
    straggler.find,
    uneven_work.find,
    slow_link.find,
    checkpoint.find,
    redundant_comm.find,
    gc_pause.find,
    data_loading.find,
    debug_mode.find,
    stage_imbalance.find,
    unused_compute.find,
    repeated_compute.find,
    padding.find,
    recomputation.find,
    small_collectives.find,
    exposed_copies.find,
    host_leader.find,
    host_sync.find,
    host_bound.find,
    exposed_comm.find,
    device_gaps.find,
    pipeline_bubble.find,
    math_precision.find,
    attention_backend.find,
    unfused_optimizer.find,
    slow_kernel.find,
)


def findings(job: Job, replay_of: Callable[[Job], Replay], rules: Sequence[Rule] = RULES) -> list[Finding]:
    if cannot_tell(job):
        return []
    find = partial(suspects, rules=rules)
    with replay_loading(job, replay_of):
        replayed, found = for_replay(job, find(job), find)
    unpriced = duplicate_data.find(job) if rules else []
    return [*unpriced, *priced(job, found, lambda: replay_of(replayed))]


def suspects(job: Job, rules: Sequence[Rule] = RULES) -> list[Suspect]:
    cells, found = whole_account(job), []
    for rule in (*rules, hotspots.find):
        for suspect in rule(job, cells):
            found.append(straggler.if_others_wait(job, suspect) if suspect.kind in NAMED_FAULTS else suspect)
            if suspect.bound_ns >= max(suspect.least_ns, MIN_SAVING_SHARE * mean_step_ns(job)):
                cells = without(cells, suspect.claim)
    return found
