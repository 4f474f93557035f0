"""The device waits for the host to launch its work."""

from dataclasses import replace

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import caused_by, mean_time_ns, removed
from tracekit.findings.finding import Basis
from tracekit.findings.noise import exceeds_noise
from tracekit.findings.remedy import sentences
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.account.ledger import mean_ns
from tracekit.job.counted_steps import mean_step_ns, per_rank, per_step
from tracekit.job.job import Job
from tracekit.job.peers.slow_ranks import slow_step_indices
from tracekit.model.terms import OWNER_TITLES, Cause, Owner
from tracekit.replay.simulate import Edit, Replay
from tracekit.text import duration

_OWNERS_LISTED = 4
_SMALLEST_LISTED = 0.02  # of all the owners' time


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    idle = Candidate(job, caused_by(cells, Cause.HOST_DISPATCH))
    if not idle.exceeds_noise:
        return _hidden_by_waiting(job, idle.cells)
    if idle.time_ns < job.device.ordinary_dispatch * mean_step_ns(job):
        return []
    calls = per_rank(job, cells, "calls")[idle.ranks].mean()
    spread = f", spread over {calls:,.0f} operator calls" if calls >= 2 else ""
    suspect = _named(idle, f"{job.device.waits_for_host} {of_step(job, idle.time_ns)}{spread}")
    if not advice.graphs_would_help(job):
        return [suspect]
    # A graph also closes the gaps between its kernels, since none of them is launched on its own.
    gaps = caused_by(cells, Cause.DEVICE_GAP)

    def as_graphs(replay: Replay) -> Edit:
        latency = replay.scaled((replay.labels.cause == Cause.DEVICE_GAP) & ~replay.labels.unexplained, 0)
        return removed(replay, idle.cells) * latency

    bound_ns = suspect.bound_ns + mean_time_ns(job, gaps)
    why_more = "graphs also close the gaps between kernels"
    return [replace(suspect, bound_ns=bound_ns, repair=as_graphs, why_more=why_more)]


def _hidden_by_waiting(job: Job, dispatch: pd.DataFrame) -> list[Suspect]:
    """The devices may be busy waiting for a straggler, with their hosts too slow to feed them anyway."""
    host, device_ns = Candidate(job, dispatch, "host_ns"), mean_ns(job, Cause.COMPUTE, Cause.MEMORY)
    straggler_idles = len(slow_step_indices(job)) and exceeds_noise(job, mean_ns(job, Cause.HOST_DISPATCH))
    if not (straggler_idles and exceeds_noise(job, host.time_ns - device_ns)):
        return []
    title = (
        f"The CPU needs {duration(host.time_ns / 1000)} to launch a step that the GPU computes in "
        f"{duration(device_ns / 1000)}"
    )
    return [replace(_named(host, title), bound_ns=host.time_ns - device_ns, removes_named=False)]


def _named(found: Candidate, title: str) -> Suspect:
    job = found.job
    no_operators = "No operators were recorded, so their time counts as Python's."
    return found.named(
        "host_bound",
        title=title,
        evidence=sentences(
            _by_owner(found), found.profiler_note, "" if "has_operators" in job.features else no_operators
        ),
        advice=advice.fewer_launches(job),
        basis=Basis.BOUND,  # no real change takes all of the host's time away
        why_more="all ranks wait for the one whose CPU is slowest",
    )


def _by_owner(found: Candidate) -> str:
    """The owners' parts of the time; '' where one owner has it all."""
    sums = per_step(found.job, found.cells, ["owner"], [found.amount, "profiler_ns"]).set_index("owner")
    net = (sums[found.amount] - sums["profiler_ns"]).clip(lower=0).sort_values(ascending=False, kind="stable")
    shares = net / max(net.sum(), 1)
    listed = shares[shares > _SMALLEST_LISTED].head(_OWNERS_LISTED)
    parts = [
        f"{OWNER_TITLES[Owner(owner).word]} ({duration(share * found.time_ns / 1000)})"
        for owner, share in zip(listed.index, listed, strict=True)
    ]
    return f"The time goes to {', '.join(parts[:-1])} and {parts[-1]}." if len(parts) > 1 else ""
