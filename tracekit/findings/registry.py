"""All rules, and the weighing that turns what they suspect into findings."""

from collections.abc import Callable

import pandas as pd

from tracekit.analysis.excess import NAMED_FAULTS
from tracekit.analysis.job import Job
from tracekit.analysis.steps import device_unseen, mean_step_ns
from tracekit.findings import (
    checkpoint,
    data_loading,
    device_gaps,
    exposed_comm,
    gc_pause,
    host_bound,
    host_sync,
    pipeline_bubble,
    slow_kernel,
    slow_link,
    small_collectives,
    stage_imbalance,
    straggler,
)
from tracekit.findings.suspect import SMALLEST_SHARE, Suspect
from tracekit.model.table import Table
from tracekit.replay.simulate import Edit, Replay
from tracekit.replay.whatif import is_reliable

# Causes stand before their symptoms: each rule is credited only with what those above it leave.
RULES: tuple[Callable[[Job], list[Suspect]], ...] = (
    straggler.find,
    slow_link.find,
    checkpoint.find,
    gc_pause.find,
    data_loading.find,
    stage_imbalance.find,
    small_collectives.find,
    host_sync.find,
    slow_kernel.find,
    host_bound.find,
    exposed_comm.find,
    device_gaps.find,
    pipeline_bubble.find,
)

FINDINGS = Table(
    "findings",
    "What is worth fixing, the largest saving first. Savings under 3% of the step are left out.",
    {
        "kind": "The kind of fault.",
        "cause": "For a straggler, the kind that the fault would have on all ranks; else the same as `kind`.",
        "ranks": "The ranks that have it, most to blame first.",
        "saving_us": "By how much the mean step would shrink.",
        "saving_basis": "`replay`; or `bound`, where only an upper limit is known.",
        "title": "The finding in a sentence.",
        "evidence": "The numbers behind it.",
        "advice": "What to do.",
    },
    "Nothing would save 3% of the step, or device events are missing so that the traces cannot tell.",
)


def findings(job: Job, load_replay: Callable[[], Replay]) -> pd.DataFrame:
    if device_unseen(job) or "thinned" in job.features:
        return FINDINGS.frame()
    suspects = [
        straggler.if_others_wait(job, suspect) if suspect.kind in NAMED_FAULTS else suspect
        for rule in RULES
        for suspect in rule(job)
    ]
    replay = load_replay() if any(suspect.repair for suspect in suspects) else None
    scales = _Scales(replay) if replay and is_reliable(replay) else None
    smallest, rows = SMALLEST_SHARE * mean_step_ns(job), []
    for suspect in suspects:
        saving, exact = suspect.bound_ns, False
        if scales and suspect.repair:
            saving, exact = scales.weigh(suspect.repair(scales.replay), smallest), suspect.exact
        saving = saving if exact else min(saving, suspect.bound_ns)
        if saving >= smallest:
            basis = "replay" if exact else "bound"
            rows.append(
                vars(suspect)
                | {"cause": suspect.cause or suspect.kind, "saving_ns": saving, "saving_basis": basis}
            )
    return FINDINGS.frame(sorted(rows, key=lambda row: -row["saving_ns"]))


class _Scales:
    """Weighs each repair alone and on top of those accepted before it, and takes the smaller saving."""

    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self._accepted: Edit | None = None
        self._step_ns = replay.baseline_ns

    def weigh(self, edit: Edit, smallest: float) -> float:
        step_ns = self.replay.run(edit).step_ns
        saving = self.replay.baseline_ns - step_ns
        if self._accepted and saving >= smallest:
            edit = edit * self._accepted
            step_ns = self.replay.run(edit).step_ns
            saving = min(saving, self._step_ns - step_ns)
        if saving >= smallest:
            self._accepted, self._step_ns = edit, step_ns
        return saving
