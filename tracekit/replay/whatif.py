"""What would the step take after a change?"""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tracekit.analysis.blame import blame
from tracekit.analysis.excess import peer_codes
from tracekit.analysis.job import Job
from tracekit.analysis.quality import cannot_tell
from tracekit.analysis.stages import stages
from tracekit.analysis.steps import mean_step_ns, slots
from tracekit.analysis.waits import all_peers_seen, waits
from tracekit.errors import TracekitError
from tracekit.model.table import Table
from tracekit.model.terms import OWNER_TITLES, Cause
from tracekit.replay import edits
from tracekit.replay.critical_path import critical_path
from tracekit.replay.simulate import Edit, Replay
from tracekit.text import rank_list, shorten

_MOST_FIXED = 8
_SLOWEST = 0.001
_MOST_MISS = 0.05
_MUCH_UNEXPLAINED = 0.2

WHATIF = Table(
    "whatif",
    "The mean counted step after each change, by replay; the largest saving first.",
    {
        "change": "The change, as options of `tracekit whatif`.",
        "measured_step_us": "The step as recorded.",
        "replayed_step_us": "The step as replayed without the change.",
        "predicted_step_us": "The step as replayed with it.",
        "saving_us": "Replayed less predicted.",
        "unexplained_us": "Delay on the unchanged critical path that was played back, not simulated.",
        "next_bottleneck": "The largest cause on the critical path after the change, its share of the "
        "step, and its largest part.",
        "reliable": "False where the unchanged replay misses the measured step by over 5%, or events are "
        "missing.",
        "bound": "True where peers are missing, so that the saving is the most that can be gained.",
        "note": "What limits the prediction, in words.",
    },
)


@dataclass(frozen=True)
class Change:
    fix_rank: tuple[int, ...] = ()
    no_host_overhead: bool = False
    no_data_loading: bool = False
    comm_speedup: float | None = None
    compute_speedup: float | None = None
    speedup: dict[str, float] = field(default_factory=dict)
    balance_stages: bool = False
    on_ranks: tuple[int, ...] = ()

    def __str__(self) -> str:
        words = [f"--fix-rank {','.join(map(str, self.fix_rank))}"] * bool(self.fix_rank)
        words += [
            f"--{name.replace('_', '-')}"
            for name in ("no_host_overhead", "no_data_loading", "balance_stages")
            if getattr(self, name)
        ]
        words += [
            f"--{name}-speedup {by:g}"
            for name, by in (("comm", self.comm_speedup), ("compute", self.compute_speedup))
            if by is not None
        ]
        words += [f"--speedup '{pattern}={by:g}'" for pattern, by in self.speedup.items()]
        return " ".join(
            words + [f"--on-ranks {','.join(map(str, self.on_ranks))}"] * bool(words and self.on_ranks)
        )


def standard_changes(job: Job, on_ranks: tuple[int, ...]) -> list[Change]:
    options: list[dict[str, Any]] = [{"no_host_overhead": True}, {"compute_speedup": 2}]
    if any(Cause.DATA_LOADING in file.summary.ledger.cause for file in job.files):
        options.append({"no_data_loading": True})
    if len(waits(job)):
        options.append({"comm_speedup": 2})
    changes = [Change(**option, on_ranks=on_ranks) for option in options]
    if len(set(stages(job)) - {-1}) > 1 and not on_ranks:
        changes.append(Change(balance_stages=True))
    # Ranks that are about as slow as each other gain only when all of them are fixed.
    blamed = blame(job).query("excess_us > 0")
    blamed = blamed[blamed["rank"].isin(on_ranks or job.ranks)]
    slow = tuple(blamed["rank"][blamed["excess_us"] >= blamed["excess_us"].max() / 2].tolist()[:_MOST_FIXED])
    if len(slow) > 1 and _has_peers(job, slow):
        changes.append(Change(fix_rank=tuple(sorted(slow))))
    return changes + [Change(fix_rank=(rank,)) for rank in slow[:1]]


def _has_peers(job: Job, ranks: tuple[int, ...]) -> bool:
    fixed, peers = slots(job)["rank"].isin(ranks).to_numpy(), peer_codes(job)
    return bool(np.isin(peers[fixed], peers[~fixed]).any())


def _miss(replay: Replay) -> float:
    measured = mean_step_ns(replay.job)
    return abs(replay.baseline_ns - measured) / max(measured, 1)


def is_reliable(replay: Replay) -> bool:
    return _miss(replay) <= _MOST_MISS


def whatif(replay: Replay, changes: list[Change]) -> pd.DataFrame:
    job, measured = replay.job, mean_step_ns(replay.job)
    path = critical_path(replay, replay.run())
    unexplained = 1000 * float(path["time_us"][path["unexplained"].astype(bool)].sum())
    bound = not all_peers_seen(job)
    notes = []
    if not is_reliable(replay):
        notes.append(
            "The prediction is unreliable: without any change, the replay misses the step by "
            f"{_miss(replay):.0%}."
        )
    if cannot_tell(job):
        notes.append("The prediction is unreliable: events are missing from the traces.")
    if bound:
        notes.append(
            "Savings are upper bounds: peers that are not recorded may not keep up, and waits for them "
            "count as transfer."
        )
    if unexplained > _MUCH_UNEXPLAINED * measured:
        notes.append(f"{unexplained / measured:.0%} of the step is delay that nothing recorded explains.")
    rows = []
    for change in changes:
        outcome = replay.run(_edit(replay, change))
        rows.append(
            {
                "change": str(change),
                "measured_step_ns": measured,
                "replayed_step_ns": replay.baseline_ns,
                "predicted_step_ns": outcome.step_ns,
                "saving_ns": replay.baseline_ns - outcome.step_ns,
                "unexplained_ns": unexplained,
                "next_bottleneck": _bottleneck(critical_path(replay, outcome), len(job.ranks)),
                "reliable": is_reliable(replay) and not cannot_tell(job),
                "bound": bool(bound),
                "note": " ".join(notes),
            }
        )
    return WHATIF.frame(sorted(rows, key=lambda row: -row["saving_ns"]))


def _edit(replay: Replay, change: Change) -> Edit:
    job = replay.job
    if absent := {*change.fix_rank, *change.on_ranks} - set(job.ranks):
        raise TracekitError(f"There is no trace of {rank_list(absent)}. Choose among {rank_list(job.ranks)}.")
    for by in (change.comm_speedup, change.compute_speedup, *change.speedup.values()):
        if by is not None and not by >= _SLOWEST:
            raise TracekitError(f"{by:g} is no speed-up. Give 2 for twice as fast, or 0.5 for half as fast.")
    confined = edits.on_ranks(replay, change.on_ranks or job.ranks)
    edit = Edit(np.ones(len(replay.labels)))
    for cause, by in (
        (Cause.HOST_DISPATCH, math.inf if change.no_host_overhead else 1),
        (Cause.DATA_LOADING, math.inf if change.no_data_loading else 1),
        (Cause.COMM_TRANSFER, change.comm_speedup or 1),
        (Cause.COMPUTE, change.compute_speedup or 1),
    ):
        edit *= replay.scaled(edits.caused_by(replay, cause) & confined, 1 / by)
    for pattern, by in change.speedup.items():
        try:
            chosen = edits.named(replay, re.compile(pattern)) & confined
        except re.error as error:
            raise TracekitError(
                f"`{pattern}` is no regular expression: {error}. Escape special characters with \\."
            ) from None
        if not chosen.any():
            raise TracekitError(
                f"No kernel, operator or annotation matches `{pattern}`. `analyze --show kernels` lists "
                "names."
            )
        edit *= replay.scaled(chosen, 1 / by)
    if change.fix_rank:
        if not _has_peers(job, change.fix_rank):
            raise TracekitError(
                f"No other recorded rank does the work of {rank_list(change.fix_rank)}, so there is no peer "
                "to "
                "behave as. Try --balance-stages, or --compute-speedup with --on-ranks."
            )
        edit *= edits.fixed_ranks(replay, change.fix_rank)
    if change.balance_stages:
        if len(set(stages(job)) - {-1}) < 2:
            raise TracekitError("--balance-stages needs the traces of at least two pipeline stages.")
        edit *= edits.balanced_stages(replay)
    return edit


def _bottleneck(path: pd.DataFrame, ranks: int) -> str:
    """`compute 62%: gemm, mostly on rank 3`: the largest cause, its share, and its largest part."""
    if not len(path):
        return ""
    cause = path.groupby("cause")["share"].sum().idxmax()
    own = path[path["cause"] == cause]
    share = own["share"].sum()
    text = f"{cause} {share:.0%}"
    by_name = own.groupby("owner" if cause == Cause.HOST_DISPATCH.word else "name")["share"].sum()
    if name := str(by_name.idxmax()):
        text += f": {OWNER_TITLES.get(name) or shorten(name, 40)}"
    by_rank = own.groupby("rank")["share"].sum()
    return text + (
        f", mostly on rank {by_rank.idxmax()}" if ranks > 2 and by_rank.max() > 0.7 * share else ""
    )
