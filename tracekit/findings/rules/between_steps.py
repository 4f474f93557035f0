"""Work between the training steps that takes a large part of the job, and that no window saw."""

from collections.abc import Sequence
from typing import NamedTuple

from tracekit.findings.finding import WALL_TIME_PARTS, Basis, Finding
from tracekit.findings.noise import MIN_SAVING_SHARE
from tracekit.findings.remedy import Advice, Choice
from tracekit.job.account.user_lines import LineTime
from tracekit.job.history.change import Change
from tracekit.job.history.history import History
from tracekit.job.history.wall_time import WallTime, long_duration

# Every job evaluates and saves. It is worth a finding from this share of the time after start-up.
_LARGE_SHARE = 0.10
_SHORTEST_US = 2e6
_FEWEST_TIMES = 2  # What happens once cannot be done less often.


class _Rule(NamedTuple):
    kind: str
    subject: str
    advice: str
    seen_as: str = ""  # the finding that a window gives if it holds this work
    choices: tuple[Choice, ...] = ()

    @property
    def part(self) -> str:
        return WALL_TIME_PARTS[self.kind]


_RULES = (
    _Rule(
        "evaluation",
        "Evaluation",
        "Evaluate less often or on a subset, in larger batches, and shared among all ranks. If this is a "
        "rollout under `model.eval()`, it is part of training and only a faster one helps.",
    ),
    _Rule(
        "frequent_checkpoints",
        "Saving checkpoints",
        "Save less often, or in the background, as with `torch.distributed.checkpoint.async_save`.",
        seen_as="checkpoint",
    ),
    _Rule(
        "epoch_start",
        "Waiting for each epoch's first batch",
        "If the DataLoader has workers, set `persistent_workers=True`. Otherwise look at what the dataset "
        "and the sampler do before their first item, such as filling a shuffle buffer.",
        choices=(Choice("persistent_workers", True, None),),
    ),
)


def with_findings_on_job(of_steps: Sequence[Finding], history: History) -> list[Finding]:
    """Savings are spread over all steps, so 20 s every 50 steps is weighed as 400 ms in each."""
    findings, wall = list(of_steps), history.wall
    if wall is None:
        return findings
    seen = {finding.cause or finding.kind for finding in of_steps}
    for rule in _RULES:
        if rule.seen_as not in seen and _is_large(wall, rule.part):
            spikes = next((one for one in history.changes if part_of(one, wall) == rule.part), None)
            findings.append(_finding(wall, rule, spikes))
    return findings


def part_of(change: Change, wall: WallTime) -> str:
    """The part of the wall time that these spikes are, if it is work that every job does; else ''."""
    if change.count is None:
        return ""
    if change.evaluates:
        return "evaluation"
    # A save also renames and deletes files, which the rank does not time.
    is_mostly_saving = _is_large(wall, "checkpoints") and wall.part_us["checkpoints"] >= change.lost_us / 2
    if change.part == "checkpoint" or (is_mostly_saving and not change.part):
        return "checkpoints"
    is_first_batch = change.part == "data" and wall.part_us["epoch_start"] >= change.lost_us / 2
    return "epoch_start" if is_first_batch else ""


def _is_large(wall: WallTime, part: str) -> bool:
    running_us = wall.total_us - sum(wall.part_us[end] for end in ("start_up", "profiling", "shutdown"))
    least_us = max(_LARGE_SHARE * running_us, MIN_SAVING_SHARE * wall.total_us, _SHORTEST_US)
    is_in_most_steps = wall.counts.get(part, 0) > wall.steps / 2  # Then any window holds it.
    return (
        wall.part_us[part] >= least_us and wall.counts.get(part, 0) >= _FEWEST_TIMES and not is_in_most_steps
    )


def _finding(wall: WallTime, rule: _Rule, spikes: Change | None) -> Finding:
    us, times = wall.part_us[rule.part], f"{wall.counts[rule.part]:,} times in {wall.steps:,} steps"
    saving_ns, lines = 1000 * us / wall.steps, spikes.lines if spikes else ()
    period = f", once every {spikes.period}" if spikes and spikes.period else ""
    advice = Advice(rule.advice)
    advice.choices = rule.choices
    return Finding(
        kind=rule.kind,
        ranks=[],
        title=f"{rule.subject} takes {wall.share(rule.part):.0%} of the job's wall time",
        evidence=f"It came {times}{period}, and took "
        f"{long_duration(us)} in all on rank {wall.rank}. The steps themselves took "
        f"{long_duration(wall.part_us['training'])}.",
        advice=advice,
        sites=tuple(LineTime(line.site, line.of_growth * saving_ns) for line in lines),
        saving_ns=saving_ns,
        basis=Basis.BOUND,
    )
