"""What would the step take after a change?"""

import math
from typing import Any

import numpy as np
import pandas as pd

from tracekit.job.comm.waits import all_peers_seen
from tracekit.job.counted_steps import counted_steps, mean_step_ns
from tracekit.job.job import Job
from tracekit.job.peak_memory import inspected_devices
from tracekit.job.scatter import noise
from tracekit.job.soundness import cannot_tell
from tracekit.model.table import Table
from tracekit.model.terms import OWNER_TITLES, Cause
from tracekit.replay.changes import Change, edit_for
from tracekit.replay.critical_path import critical_path
from tracekit.replay.memory import fit_after, peak_text
from tracekit.replay.rewrites.configuration import Notes, Outlook
from tracekit.replay.simulate import Edit, Outcome, Replay
from tracekit.text import plural, shorten

_MOST_MISS = 0.05  # of the step; sound traces replay within 0.1%, so this much means that the graph is wrong
_MUCH_UNEXPLAINED = 0.2  # of the step; whole real traces have under 1%
_MOSTLY = 0.7  # of a cause's time on the critical path; above this share, the one rank that has it is named
# Besides what the outlooks give, a range allows for these. They were set on the benchmark's pairs.
_BETWEEN_RUNS = 0.01  # of the step: two runs of one job differ by this much on a quiet machine
_UNMODELLED = 0.1  # of the change, for the contention that replay leaves out
_NEEDS_INSPECTION = "The peak cannot be predicted without inspected steps, which `tracekit collect` records."

WHATIF = Table(
    "whatif",
    "The mean counted step after each change, by replay; the largest saving first.",
    {
        "change": "The change, as options of `tracekit whatif`, quoted for a shell.",
        "measured_step_us": "The step as recorded.",
        "replayed_step_us": "The step as replayed without the change.",
        "predicted_step_us": "The step as replayed with it.",
        "saving_us": "The replayed step minus the predicted one.",
        "unexplained_us": "Delay on the unchanged critical path that was played back, not simulated.",
        "next_bottleneck": "The largest cause on the critical path after the change, its share of the "
        "step, and its largest part.",
        "reliable": "False where the unchanged replay misses the measured step by over 5%, over 20% of the "
        "step is unexplained, edges were cut, or events are missing.",
        "bound": "True where peers are missing, so that the saving holds only if they keep up.",
        "note": "What limits the prediction, in words.",
        "predicted_low_us": "The shortest step to expect. The range widens with the size of the change.",
        "predicted_high_us": "The longest step to expect.",
        "assumptions": "What the prediction takes for granted, as a list of sentences.",
        "memory": "What the change does to memory, in words; empty where the trace cannot tell.",
        "extra_memory_bytes": "The most memory that the change adds on a rank, where the trace can tell.",
        "peak_bytes": "The highest peak of any rank, as recorded; empty where that or the next is unknown.",
        "predicted_peak_bytes": "The highest after the change. Most changes need inspected steps for it.",
        "fits": "Whether every rank has room for the change; empty where that is unknown.",
        "throughput_ratio": "Samples per second after the change, over those before.",
        "scaling_efficiency": "With `--data-parallel`, the throughput per rank over the recorded one.",
        "cut_edges": "Dependencies that the replay left out, because they formed a cycle.",
    },
)


def _miss(replay: Replay) -> float:
    measured = mean_step_ns(replay.job)
    return abs(replay.baseline_ns - measured) / max(measured, 1)


def is_reliable(replay: Replay) -> bool:
    """Whether the unchanged replay gives the measured step, so that a repair can be weighed by it."""
    return _miss(replay) <= _MOST_MISS and "no_launches" not in replay.job.features


def whatif(replay: Replay, changes: list[Change]) -> pd.DataFrame:
    unexplained_ns = replay.job.remembered("unexplained", lambda: _unexplained_ns(replay))
    rows = [_prediction(replay, change, unexplained_ns) for change in changes]
    return WHATIF.frame(sorted(rows, key=lambda row: -row["saving_ns"]))


def _unexplained_ns(replay: Replay) -> float:
    path = critical_path(replay, replay.run())
    return 1000 * float(path["time_us"][path["unexplained"].astype(bool)].sum())


def _prediction(replay: Replay, change: Change, unexplained_ns: float) -> dict[str, Any]:
    job, edit = replay.job, edit_for(replay, change)
    outcome = replay.run(edit)
    notes = outcome.notes
    doubts = _doubts(replay, outcome, unexplained_ns)
    limits = [f"The prediction is unreliable: {'; '.join(doubts)}."] if doubts else []
    bound = not all_peers_seen(job)
    if bound:
        limits.append(
            "Savings hold only if the peers that are not recorded keep up. Waits for them count as transfer."
        )
    low_ns, high_ns = _range(replay, edit, outcome, unexplained_ns)
    speed_ratio = replay.baseline_ns / max(outcome.step_ns, 1)
    return {
        "change": str(change),
        "measured_step_ns": mean_step_ns(job),
        "replayed_step_ns": replay.baseline_ns,
        "predicted_step_ns": outcome.step_ns,
        "saving_ns": replay.baseline_ns - outcome.step_ns,
        "unexplained_ns": unexplained_ns,
        "next_bottleneck": _bottleneck(critical_path(replay, outcome), len(job.ranks)),
        "reliable": not doubts,
        "bound": bool(bound),
        "note": " ".join(limits),
        "predicted_low_ns": low_ns,
        "predicted_high_ns": high_ns,
        "assumptions": _assumptions(change) + notes.assumptions,
        **_memory(job, change, notes),
        "throughput_ratio": speed_ratio * (notes.batch_ratio or 1) * (change.batch_scale or 1),
        "scaling_efficiency": speed_ratio if notes.batch_ratio else math.nan,
        "cut_edges": outcome.graph.cut_edges,
    }


def _memory(job: Job, change: Change, notes: Notes) -> dict[str, Any]:
    found = fit_after(job, change, notes)
    if found is None:
        is_about_memory = change.batch_scale or change.recompute or change.shard
        unknown = [_NEEDS_INSPECTION] if is_about_memory and not inspected_devices(job) else []
        return {
            "memory": " ".join([*notes.memory, *unknown]),
            "extra_memory_bytes": notes.demand.extra_bytes or math.nan,
            **dict.fromkeys(("peak_bytes", "predicted_peak_bytes", "fits")),
        }
    return {
        "memory": " ".join([peak_text(found), *notes.memory]),
        "extra_memory_bytes": max(found.extra, 0),
        "peak_bytes": round(found.peak),
        "predicted_peak_bytes": round(found.predicted),
        "fits": None if math.isnan(found.lacking) else not found.overflows,
    }


def _doubts(replay: Replay, outcome: Outcome, unexplained_ns: float) -> list[str]:
    """Why the prediction is unreliable, in clauses."""
    doubts = []
    if "no_launches" in replay.job.features:
        doubts.append("the traces hold no launch calls, so nothing ties the kernels to the host")
    if _miss(replay) > _MOST_MISS:
        doubts.append(f"without any change, the replay misses the step by {_miss(replay):.0%}")
    if cannot_tell(replay.job):
        doubts.append("events are missing from the traces")
    if (share := unexplained_ns / max(mean_step_ns(replay.job), 1)) > _MUCH_UNEXPLAINED:
        doubts.append(f"{share:.0%} of the step is delay that nothing recorded explains")
    if outcome.graph.cut_edges:
        doubts.append(
            f"the replay cut {plural(outcome.graph.cut_edges, 'edge')} of its graph to break a cycle"
        )
    return doubts


def _assumptions(change: Change) -> list[str]:
    """Those of the speed-ups. A rewrite states its own."""
    stated = {
        "The fixed ranks do the same work as their peers.": change.fix_rank,
        "The host's time can be removed in full, which no real fix does.": (
            change.no_host_overhead or change.no_host_time
        ),
        "The profiler's own cost goes with it, so a job that is not profiled gains less.": (
            change.no_host_overhead or change.no_host_time
        ),
        "The loader keeps up with the shorter step.": change.no_data_loading,
        "Each copy can start early enough, and keeps its recorded speed.": change.hide_copies,
        "Each repeated layer is checkpointed as a whole, and all of its forward runs again in backward.": (
            change.recompute == "on"
        ),
        "Work can move between stages in pieces of any size.": change.balance_stages,
        "All other work keeps its recorded speed, however much more or less it overlaps.": (
            change.comm_speedup or change.compute_speedup or change.speedup
        ),
    }
    return [sentence for sentence, applies in stated.items() if applies]


def _range(replay: Replay, edit: Edit, likely: Outcome, unexplained_ns: float) -> tuple[float, float]:
    """The steps under the hopeful and the gloomy outlook, widened for noise and for what is not modelled."""
    steps_ns = [likely.step_ns]
    if edit.configuration.settings():
        steps_ns += [replay.run(edit, outlook).step_ns for outlook in (Outlook.HOPEFUL, Outlook.GLOOMY)]
    # Delay that was played back may change as much as the rest of the step does, or not at all.
    doubtful_share = _UNMODELLED + unexplained_ns / max(replay.baseline_ns, 1)
    margin_ns = doubtful_share * abs(likely.step_ns - replay.baseline_ns)
    margin_ns += math.hypot(_BETWEEN_RUNS, _noise(replay.job)) * likely.step_ns
    return max(min(steps_ns) - margin_ns, 0), max(steps_ns) + margin_ns


def _noise(job: Job) -> float:
    """By how much `diff` would let the mean steps of two such runs differ, as a share of the step."""
    durations = counted_steps(job).groupby("key")["duration_ns"].mean()
    deviation, count = np.array([durations.std()]), len(durations)
    return float(np.nan_to_num(noise(deviation, count, deviation, count)[0]) / max(durations.mean(), 1))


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
        f", mostly on rank {by_rank.idxmax()}" if ranks > 2 and by_rank.max() > _MOSTLY * share else ""
    )
