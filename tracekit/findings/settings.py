"""A finding whose fix is a setting takes its value and its saving from a replay of the change."""

from dataclasses import replace

from tracekit.findings.advice.memory import with_cost
from tracekit.findings.finding import Basis
from tracekit.findings.noise import MIN_SAVING_SHARE
from tracekit.findings.suspect import Suspect
from tracekit.job.comm.waits import all_peers_seen
from tracekit.job.peak_memory import Fit, fit
from tracekit.model.demand import Demand
from tracekit.replay.changes import Change, edit_for
from tracekit.replay.memory import fit_after
from tracekit.replay.rewrites.configuration import Outlook
from tracekit.replay.simulate import Replay
from tracekit.replay.standard import best_of

_LEAST_OF_CEILING = 0.25  # a setting that saves less than this share of the ceiling leaves the fault in place


def with_best_setting(suspect: Suspect, replay: Replay) -> list[Suspect]:
    """The suspect with the best of its settings as its advice and repair; none if no advice would work."""
    settings = suspect.settings
    if settings is None or not all_peers_seen(replay.job):
        return [suspect]
    changes = [change for change, _ in settings.advice]
    best = best_of(replay, changes)
    if best is None:  # the trace does not show enough to replay any of them
        return [suspect]
    least_ns = max(MIN_SAVING_SHARE * replay.baseline_ns, _LEAST_OF_CEILING * settings.ceiling_ns)
    while best and best[1] >= least_ns and (_may_lose(replay, best[0]) or _overflows(replay, best[0])):
        changes.remove(best[0])
        best = best_of(replay, changes)
    if best is None or best[1] < least_ns:
        return [replace(suspect, advice=settings.otherwise)] if settings.otherwise else []
    change = best[0]
    return [
        replace(
            suspect,
            evidence=f"{settings.evidence} To see this fix on its own, run `tracekit whatif PATH {change}`.",
            advice=with_cost(
                next(text for one, text in settings.advice if one == change), _fit(replay, change)
            ),
            repair=lambda replay: edit_for(replay, change),
            basis=Basis.REPLAY,
        )
    ]


def _may_lose(replay: Replay, change: Change) -> bool:
    """Whether the change would lengthen the step if what the trace cannot show turned out badly."""
    return replay.run(edit_for(replay, change), Outlook.GLOOMY).step_ns > replay.baseline_ns


def _overflows(replay: Replay, change: Change) -> bool:
    found = _fit(replay, change)
    return found is not None and found.overflows


def _fit(replay: Replay, change: Change) -> Fit | None:
    job = replay.job
    if fit(job, Demand()) is None:  # This spares a replay.
        return None
    return job.remembered(
        ("fit", str(change)), lambda: fit_after(job, change, replay.run(edit_for(replay, change)).notes)
    )
