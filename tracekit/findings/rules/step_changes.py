"""Steps that the log shows to be slower than the others, where it can also tell why. No window is needed."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tracekit.findings.finding import PERIODIC_SPIKE, Basis, Finding, function_of
from tracekit.findings.noise import MIN_SAVING_SHARE
from tracekit.findings.remedy import sentences
from tracekit.findings.rules import gil_contention
from tracekit.findings.rules.between_steps import part_of
from tracekit.findings.wording import at_site, quoted
from tracekit.job.account.user_lines import LineTime
from tracekit.job.history import device_health
from tracekit.job.history.change import Change
from tracekit.job.history.changes import headline
from tracekit.job.history.history import History
from tracekit.job.history.series import Series
from tracekit.job.history.wall_time import long_duration
from tracekit.text import rank_list
from tracekit_collectors.protocol.step_log import is_stall

_FOR_SPIKES = "Do this less often or on less data, or move it off the training thread."
_ADVICE = {
    "drift": "Look for what this line goes through that grows with each step, such as a list that is "
    "appended to, a hook that is registered again, or a graph that is kept. Bound it, or build it once.",
    "slowdown": "Find what changes for this line at step {step}, such as a branch that is taken from "
    "then on, larger inputs, or a cache that has filled.",
    "periodic_spike": _FOR_SPIKES,
    "spikes": "Find which inputs or conditions make this line slow. Avoid them, or move that work off "
    "the training thread.",
}
_FOR_DATA = (
    "Look at what the dataset reads in those steps, such as a new shard, a large sample or slower storage. "
    "More workers or a larger `prefetch_factor` hide short delays."
)
FOR_THROTTLING = "Have that GPU's cooling, power limit and clock settings checked, or move the job off it."
_MAY_WAIT = "The CPU also waits for its GPU in any line that syncs, so the cause may be work queued earlier."


def with_findings_on_changes(
    others: Sequence[Finding], history: History, gpus: device_health.Readings, recorded: Collection[int]
) -> list[Finding]:
    """`recorded` holds the steps on which the findings of the windows rest."""
    findings, series = list(others), history.series
    if series is None:
        return findings
    found: dict[object, Finding] = {}  # A line that is behind several changes is one thing to fix.
    for change in history.changes:
        is_other_work = history.wall is not None and part_of(change, history.wall)
        finding = None if is_other_work else _throttled(change, series, gpus) or _finding(change, series)
        if finding is not None and (finding := _beside_windows(finding, change, findings, recorded)):
            first = found.setdefault(finding.sites[0].site if finding.sites else change, finding)
            if first is not finding:
                found[finding.sites[0].site] = replace(first, saving_ns=first.saving_ns + finding.saving_ns)
    for finding in found.values():
        if finding.saving_ns * series.last_step >= MIN_SAVING_SHARE * 1000 * series.total_us:
            findings.append(finding)
    return findings


def _beside_windows(
    new: Finding, change: Change, findings: list[Finding], recorded: Collection[int]
) -> Finding | None:
    """A window that holds the change knows its cause better, and the log knows what it costs the whole job.

    The window's finding is taken out of `findings`.
    """
    if change.period and any(
        one.kind == PERIODIC_SPIKE and one.subject == str(change.period) for one in findings
    ):
        return None
    lines = {line.site for line in new.sites}
    for old in findings if any(map(change.holds, recorded)) else ():
        is_about_data = change.part == "data" and (old.cause or old.kind) == "data_loading"
        if is_about_data or lines & {line.site for line in old.sites[:1]}:
            if change.count is None:  # The window describes the slow steps, which are then the usual ones.
                return None
            findings.remove(old)
            return replace(new, cause=old.cause or old.kind, advice=old.advice, sites=old.sites or new.sites)
    return new


def _throttled(change: Change, series: Series, gpus: device_health.Readings) -> Finding | None:
    first = (change.first_step + change.last_step) // 2 if change.kind == "drift" else change.first_step
    health = {} if change.count else device_health.against_earlier(gpus, first, change.last_step)
    if not health or change.part in ("data", "checkpoint"):
        return None
    return Finding(
        kind=change.kind,
        cause="throttled",
        ranks=sorted(health),
        title=f"{headline(change)}, while the GPU of {rank_list(health)} was throttled",
        evidence=sentences(health[min(health)].text, _cost_text(change)),
        advice=FOR_THROTTLING,
        saving_ns=1000 * change.lost_us / series.last_step,
        basis=Basis.BOUND,
    )


def _finding(change: Change, series: Series) -> Finding | None:
    waits_for_data = change.part == "data"
    if change.count == 1 or not (change.lines or (waits_for_data and not change.busy_cores)):
        return None
    may_wait = series.on_accelerator and not waits_for_data
    if may_wait and change.count and not is_stall(change.after_us / 1e6, change.before_us / 1e6, True):
        return None  # That is how a loop looks which reads its loss every few steps.
    per_step_ns = 1000 * change.lost_us / series.last_step
    sites = tuple(LineTime(line.site, line.of_growth * per_step_ns) for line in change.lines)
    where = "waiting for data" if waits_for_data else ""
    where = " ".join(filter(None, [where, *(at_site(line.site) for line in sites[:1])]))
    cause, advice = ("data_loading", _FOR_DATA) if waits_for_data else ("", _ADVICE[change.kind])
    if change.lines and (thread := change.lines[0].thread):
        where = f"waiting for the GIL, which the thread {quoted(thread)} holds {at_site(sites[0].site)}"
        cause, advice, may_wait = "gil_contention", gil_contention.ADVICE, False
    on_ranks = f" on {rank_list(change.ranks)}" if change.ranks else ""
    return Finding(
        kind=change.kind,
        cause=cause,
        subject=function_of(sites),
        ranks=list(change.ranks),
        title=f"{headline(change)}. The added time is spent {where}{on_ranks}",
        evidence=sentences(_share_text(change), _cost_text(change), _MAY_WAIT if may_wait else ""),
        advice=advice.format(step=change.first_step),
        sites=sites,
        saving_ns=sum(line.time_ns for line in sites) or per_step_ns,
        basis=Basis.BOUND,
    )


def _share_text(change: Change) -> str:
    if not change.lines:
        return ""
    line = change.lines[0]
    slow, usual = (
        ("the last steps", "the first") if change.kind == "drift" else ("the slow steps", "the others")
    )
    return (
        f"That line takes {line.slow_share:.0%} of {slow} and {line.usual_share:.0%} of {usual}, "
        f"by {line.samples:,} samples of it."
    )


def _cost_text(change: Change) -> str:
    grows = " and costs more the longer the job runs" if change.kind == "drift" else ""
    return f"The change has cost {long_duration(change.lost_us)}{grows}."
