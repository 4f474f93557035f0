"""All rules, in the order in which they are credited."""

from collections.abc import Callable

import pandas as pd

from tracekit.findings.large_jobs import for_replay
from tracekit.findings.rules import (
    attention_backend,
    checkpoint,
    cpu_contention,
    data_loading,
    debug_mode,
    device_gaps,
    exposed_comm,
    exposed_copies,
    gc_pause,
    host_bound,
    host_sync,
    math_precision,
    pipeline_bubble,
    recompiles,
    recomputation,
    redundant_comm,
    slow_kernel,
    slow_link,
    small_collectives,
    stage_imbalance,
    straggler,
    uneven_work,
    unfused_optimizer,
)
from tracekit.findings.suspect import Suspect
from tracekit.findings.weighing import weighed
from tracekit.job.job import Job
from tracekit.job.peers.excess import NAMED_FAULTS
from tracekit.job.soundness import cannot_tell
from tracekit.model.table import Table
from tracekit.replay.simulate import Replay

# Causes stand before their symptoms: each rule is credited only with what those above it leave.
RULES: tuple[Callable[[Job], list[Suspect]], ...] = (
    cpu_contention.find,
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
    recomputation.find,
    small_collectives.find,
    exposed_copies.find,
    host_sync.find,
    slow_kernel.find,
    host_bound.find,
    exposed_comm.find,
    device_gaps.find,
    pipeline_bubble.find,
    math_precision.find,
    attention_backend.find,
    unfused_optimizer.find,
)

FINDINGS = Table(
    "findings",
    "What is worth fixing, the largest saving first. Savings under 3% of the step are left out.",
    {
        "kind": "The kind of fault.",
        "cause": "For a straggler, the kind that the fault would have on all ranks, or `extra_work` for "
        "work that only it does. For a hang, "
        "`missing_rank`, `dead_rank`, `mismatched_order`, `mismatched_sizes`, `stuck_device` or "
        "`stuck_host`. Else the same as `kind`.",
        "ranks": "The ranks that have it, most to blame first.",
        "saving_us": "By how much the mean step would shrink; null for a hang.",
        "saving_basis": "`replay` where replay models the advised change; `bound` where it takes the "
        "whole cost away, which a real fix seldom does; `estimate` where it rests on facts from outside the "
        "trace. In the order, an estimate counts a third.",
        "title": "The finding in a sentence.",
        "evidence": "The numbers behind it.",
        "advice": "What to do.",
        "sites": "The innermost frames in the user's own code, the costliest first; empty if unknown. Each "
        "has `file`, `line`, `function` and `time_us`, its part of the finding's time per step.",
    },
    "Nothing would save 3% of the step, or events are missing so that the traces cannot tell.",
)


def findings(job: Job, replay_of: Callable[[Job], Replay]) -> pd.DataFrame:
    if cannot_tell(job):
        return FINDINGS.frame()
    replayed, suspects = for_replay(job, _suspects(job), _suspects)
    return FINDINGS.frame(weighed(job, suspects, lambda: replay_of(replayed)))


def _suspects(job: Job) -> list[Suspect]:
    return [
        straggler.if_others_wait(job, suspect) if suspect.kind in NAMED_FAULTS else suspect
        for rule in RULES
        for suspect in rule(job)
    ]
