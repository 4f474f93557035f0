"""The device waits for the host to launch its work."""

from tracekit.analysis.dispatch import dispatch, host, host_sites
from tracekit.analysis.job import Job
from tracekit.analysis.steps import typical_step_ns
from tracekit.findings import advice
from tracekit.findings.suspect import Suspect, matters, of_step, quoted, worst_first
from tracekit.model.terms import OWNER_TITLES, Cause, Mode, Owner
from tracekit.replay.edits import caused_by, owned_by
from tracekit.text import duration

_ELSEWHERE = (Owner.GC, Owner.CHECKPOINT, Owner.DATA_LOADER)  # these have rules of their own


def find(job: Job) -> list[Suspect]:
    rows = dispatch(job)
    rows = rows[~rows["owner"].isin([owner.word for owner in _ELSEWHERE])]
    by_rank = rows.groupby("rank")["exposed_us"].sum() * 1000
    if not len(rows) or not matters(job, by_rank.mean()):
        return []
    by_owner = (rows.groupby("owner")["exposed_us"].sum() / len(job.ranks)).sort_values(ascending=False)
    main = next((str(owner) for owner in by_owner.index if owner != "sync_refill"), "operator")
    what = OWNER_TITLES[main]
    if main == "python":
        sites = host_sites(job).query("owner == 'python'").groupby("site")["exposed_us"].sum()
        if sites.max() > sites.sum() / 2:
            site = str(sites.idxmax())
            what = f"Python {site if site.startswith('between ') else 'in ' + quoted(site)}"
        else:
            main = "operator"  # the Python between many operators is cured as their dispatch is
    parts = ", ".join(
        f"{OWNER_TITLES[str(owner)]} {duration(us)}"
        for owner, us in by_owner.head(4).items()
        if us > 0.02 * by_owner.sum()
    )
    idle = "The device waits for the host" if job.mode == Mode.GPU else "Host overhead takes"
    return [
        Suspect(
            "host_bound",
            worst_first(by_rank),
            f"{idle} {'for ' * (job.mode == Mode.GPU)}{of_step(job, by_rank.mean())}, led by {what}",
            f"{parts[0].upper()}{parts[1:]}. {_profiler_note(job)}",
            advice.for_owner(job, main),
            by_rank.max(),
            lambda replay: replay.scaled(
                caused_by(replay, Cause.HOST_DISPATCH) & ~owned_by(replay, *_ELSEWHERE), 0
            ),
        )
    ]


def _profiler_note(job: Job) -> str:
    rows = host(job)
    note = f"About {duration(rows['profiler_us'].mean())} of the host's time may be the profiler's own"
    if rows["unprofiled_step_us"].notna().any():
        profiled = duration(typical_step_ns(job).median() / 1000)
        note += (
            f"; a step took {duration(rows['unprofiled_step_us'].median())} without it, and {profiled} with"
        )
    return note + "."
