"""Some ranks take longer than their peers, and the others wait for them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from tracekit.findings.comparisons import over_peers
from tracekit.findings.noise import exceeds_noise
from tracekit.findings.remedy import sentences
from tracekit.findings.rules.straggler_cause import Culprits, explain
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import if_only_once, of_step
from tracekit.job.account.ledger import ledger
from tracekit.job.comm.stages import stage_by_rank
from tracekit.job.comm.waits import waits
from tracekit.job.comparison import is_near_worst
from tracekit.job.counted_steps import counted_step_count, job_steps, per_step
from tracekit.job.job import Job
from tracekit.job.peers.blame import root_waits, wait_matrix
from tracekit.job.peers.excess import excess, main_fault
from tracekit.job.peers.slow_ranks import close_behind, slow_step_indices, slowness_ns
from tracekit.model.arrays import pick
from tracekit.model.columns import Array
from tracekit.replay.edits import like_peers
from tracekit.text import duration, plural, ranges, rank_list

_LEAST_MUTUAL = 0.25  # of the delay; a shorter wait of the slow rank itself is not worth a sentence
_MOSTLY_MATCHED = 0.7  # with fewer of its collectives matched, the waits for a rank are too incomplete to use


@dataclass(frozen=True)
class Delay:
    by_culprit: "pd.Series[float]"  # nanoseconds per step that each slow rank costs the others
    held_ranks: int
    each_ns: float  # what each of the held ranks loses per step


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    slow = slow_step_indices(job)
    if not len(slow):
        return []
    slow_steps = job_steps(job).iloc[slow]
    excess_by_rank = (slowness_ns(job)[slow] * slow_steps["weight"]).groupby(slow_steps["rank"]).sum()
    rotates = _rotates(job, slow_steps)
    waits_are_seen = _waits_are_seen(job, slow)
    if waits_are_seen:
        delay = _delay(job, slow, not_held=[] if rotates else list(excess_by_rank.index))
    else:  # a rank's own excess can still be seen
        delay = Delay(excess_by_rank, len(job.ranks) - len(excess_by_rank), excess_by_rank.max())
    if not exceeds_noise(job, delay.each_ns):
        return []

    blame = pd.DataFrame({"lost": delay.by_culprit, "excess": excess_by_rank}).loc[excess_by_rank.index]
    ranks = [int(rank) for rank in blame.fillna(0).sort_values(["lost", "excess"], ascending=False).index]
    steps_of = slow_steps.groupby("rank").groups
    cause_of = {rank: main_fault(job, steps_of[rank].to_numpy(), but="uneven_work") for rank in ranks}
    cause = cause_of[ranks[0]]
    alike = [rank for rank in ranks if cause_of[rank] == cause]
    behind = close_behind(job, slow, cause)
    repaired = _steps_to_repair(job, slow, ranks + behind, rotates)
    claim, steps = over_peers(job, cells, repaired), slow[slow_steps["rank"].isin(alike)]
    culprits = Culprits(steps, alike, rotates, excess=claim[claim["step_index"].isin(steps)])
    explanation = explain(job, cause, culprits)
    return [
        Suspect(
            kind="straggler",
            cause=cause,
            ranks=ranks + behind,
            title=f"{_who_delays_whom(job, culprits, ranks, delay)} {explanation.reason}"
            + if_only_once(job, culprits.steps),
            evidence=sentences(
                explanation.evidence,
                _how_often(job, culprits),
                _who_is_quick(job, ranks + behind, rotates),
                _own_waits(job, culprits, delay),
                _other_ranks(job, other_reason=set(ranks) - set(alike), behind=behind),
            ),
            advice=explanation.advice,
            sites=explanation.sites,
            bound_ns=float(excess_by_rank.sum() if rotates else excess_by_rank.max()),
            claim=claim,
            repair=partial(like_peers, slow_steps=repaired) if waits_are_seen else None,
            named_ns=delay.each_ns,
            why_more="the others also wait under their compute or in a pipeline bubble, which is not counted",
        )
    ]


def _rotates(job: Job, slow_steps: pd.DataFrame) -> bool:
    """Whether different ranks are slow in different steps."""
    ranks_by_step = slow_steps.groupby("key")["rank"].agg(frozenset)
    always_slow = frozenset.intersection(*ranks_by_step)
    return not always_slow or slow_steps["rank"].nunique() == len(job.ranks)


def _waits_are_seen(job: Job, slow: Array) -> bool:
    rows = waits(job)
    matched_share = rows["matched"][rows["step_index"].isin(slow)].mean()
    return not (job.complete and matched_share < _MOSTLY_MATCHED)


def _delay(job: Job, slow: Array, not_held: list[int]) -> Delay:
    file, rows = job_steps(job)["file"].to_numpy(), root_waits(job)
    # A fault at the end of a step is waited for in the next.
    following = slow[pick(file, slow + 1) == file[slow]] + 1
    rows = rows[rows["culprit"].isin(np.union1d(slow, following))]
    by_culprit = per_step(job, rows, ["root"], ["lost_ns"]).set_index("root")["lost_ns"]
    lost_ns = per_step(job, rows[~rows["rank"].isin(not_held)], ["rank"], ["lost_ns"])["lost_ns"]
    held_ns = lost_ns[is_near_worst(lost_ns)]
    return Delay(by_culprit, len(held_ns), held_ns.mean())


def _who_delays_whom(job: Job, culprits: Culprits, ranks: list[int], delay: Delay) -> str:
    by = f"by {of_step(job, delay.each_ns)}"
    if culprits.rotates:
        return f"The slow rank changes from step to step ({rank_list(ranks)}). It delays the others {by}"
    if delay.held_ranks < len(job.ranks) - len(ranks) or not job.complete:
        held = plural(delay.held_ranks, "other rank")
    else:
        held = "the other rank" if delay.held_ranks == 1 else f"the other {delay.held_ranks:,} ranks"
    if len(ranks) == 1:
        return f"Rank {ranks[0]} delays {held} {by}"
    delays = f"Ranks {ranges(ranks)} delay {held} {by}"
    if culprits.ranks == ranks:
        return delays
    return f"{delays}. {rank_list(culprits.ranks).capitalize()} {culprits.verb('does', 'do')} so"


def _how_often(job: Job, culprits: Culprits) -> str:
    slow_steps = job_steps(job).iloc[culprits.steps]
    slow_count, step_count = slow_steps["key"].nunique(), counted_step_count(job)
    if step_count == 1:
        return "Only one step counts, so the traces cannot show whether this repeats."
    if slow_count == step_count:
        return f"This happens in {'both' if step_count == 2 else f'all {step_count}'} steps."
    if slow_count == 1:  # The title says so.
        return ""
    numbers = f"steps {ranges(slow_steps['step'])}"
    return (
        f"This happens in {slow_count} of {step_count} steps ({numbers}), and the delay is the mean of all."
    )


def _who_is_quick(job: Job, slow_ranks: list[int], rotates: bool) -> str:
    """Where most ranks are slow, it is the others that a reader has to look at."""
    quick = set(job.ranks) - set(slow_ranks)
    if rotates or not 0 < len(quick) < len(slow_ranks):
        return ""
    return f"Most ranks are slow, so look for what is different about {rank_list(quick)}."


def _own_waits(job: Job, culprits: Culprits, delay: Delay) -> str:
    """Where ranks take turns at being late, the delay overstates what the slow ones cost."""
    waited_ns = 1000 * ledger(job).set_index("rank")["comm_wait_us"][culprits.ranks].mean()
    if culprits.rotates or waited_ns < _LEAST_MUTUAL * delay.each_ns:
        return ""
    waits_too = culprits.they("also waits", "also wait").capitalize()
    return f"{waits_too} {duration(waited_ns / 1000)} per step for others, so part of the delay is mutual."


def _other_ranks(job: Job, other_reason: set[int], behind: list[int]) -> str:
    def ranks_are(ranks: set[int] | list[int]) -> str:
        return f"{rank_list(ranks).capitalize()} {'is' if len(ranks) == 1 else 'are'}"

    return sentences(
        f"{ranks_are(other_reason)} slow for a different reason: see `--show blame`." if other_reason else "",
        f"{ranks_are(behind)} slightly slow in the same way, and part of the saving." if behind else "",
        "" if job.complete else "Ranks without a trace are neither blamed nor cleared.",
    )


def _steps_to_repair(job: Job, slow: Array, ranks: list[int], rotates: bool) -> Array:
    """A host can lose its lead in one step and stall the device in a later one, so all steps are repaired."""
    steps = job_steps(job)
    repaired = steps["rank"].isin(ranks)
    if rotates:  # a rank's quick steps are the baseline of the others
        repaired &= ~steps["counted"] & (excess(job).total > 0)
    return np.union1d(slow, np.flatnonzero(repaired))


def if_others_wait(job: Job, suspect: Suspect) -> Suspect:
    """A fault of a whole pipeline stage has no healthy peer to stand out against, but the others wait too."""
    stage = stage_by_rank(job)
    stages_hit = {stage[rank] for rank in suspect.ranks}
    has_healthy_peer = any(stage[rank] in stages_hit for rank in set(job.ranks) - set(suspect.ranks))
    if has_healthy_peer or len(slow_step_indices(job)):
        return suspect
    rows = wait_matrix(job)
    rows = rows[rows["waited_for"].isin(suspect.ranks) & ~rows["rank"].isin(suspect.ranks)]
    lost_us = rows.groupby("rank")["lost_us"].sum()
    if not len(lost_us) or 1000 * lost_us.max() < suspect.bound_ns / 2:
        return suspect
    title = f"{suspect.title}. That is on {rank_list(suspect.ranks)} only, and the other ranks wait"
    return replace(suspect, kind="straggler", cause=suspect.kind, title=title)
