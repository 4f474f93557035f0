"""The device waits for the host to launch its work."""

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.host_time import beyond_profiler, profiler_note, rank_means
from tracekit.findings.remedy import sentences
from tracekit.findings.rules.host_leader import HAVE_OWN_RULES, Leader, leader, overhead_rows
from tracekit.findings.suspect import SMALLEST_SHARE, Basis, Suspect, matters, of_step, worst_first
from tracekit.job.account.ledger import mean_ns
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.counted_steps import mean_step_ns, per_step
from tracekit.job.job import Job
from tracekit.job.peers.slow_ranks import ordinary_ranks
from tracekit.model.terms import OWNER_TITLES, Cause, Mode, Owner
from tracekit.replay.edits import caused_by, owned_by
from tracekit.replay.simulate import Edit, Replay
from tracekit.text import duration

# On a CPU nothing hides dispatch, so every eager job has some. In the healthy jobs of benchmarks/mistakes.py
# it takes up to 25% of the step, and a framework's hooks up to 10%.
_ORDINARY_ON_CPU = 0.3
_ORDINARY_FOR_AN_OWNER = 0.12
_OWNERS_LISTED = 4
_SMALLEST_LISTED = 0.02  # of all the owners' time


def find(job: Job) -> list[Suspect]:
    rows, ordinary = overhead_rows(job), ordinary_ranks(job)
    by_rank = rank_means(job, rows)
    on_cpu = job.mode == Mode.CPU  # where tiny operators add overhead that the ledger counts as compute
    if not (on_cpu or matters(job, by_rank["exposed_ns"].mean())):
        return []
    mean = by_rank.loc[ordinary].mean()
    found = leader(job)
    if found and not beyond_profiler(job, found.net_ns + found.profiler_ns, found.profiler_ns):
        found = None

    # The devices of the ordinary ranks may be busy waiting for a straggler, with the host as slow as ever.
    device_idles = on_cpu or matters(job, mean["exposed_ns"])
    column = "exposed_ns" if device_idles else "host_ns"
    device_ns = 0 if device_idles else mean_ns(job, Cause.COMPUTE, Cause.MEMORY)
    if not (found or beyond_profiler(job, mean[column] - device_ns, mean["profiler_ns"])):
        return []
    # The profiler's cost elsewhere in the step cannot explain what one place holds.
    computing_ns = found.computing_ns if found else 0
    on_host_ns = max(mean[f"net_{column}"], found.net_ns - computing_ns if found else 0)
    time_ns = on_host_ns + computing_ns
    if on_cpu and not _unusual_on_cpu(job, time_ns, found):
        return []

    rows = rows[rows["rank"].isin(ordinary)]
    has_operators = "has_operators" in job.features
    # A graph also closes the gaps between its kernels, since none of them is launched on its own.
    by_graphs = not found and advice.graphs_would_help(job)
    gaps_ns = mean_ns(job, Cause.DEVICE_GAP) if by_graphs else 0
    why_more = "all ranks wait for the one whose CPU is slowest"
    return [
        Suspect(
            kind="host_bound",
            ranks=worst_first(by_rank[column][ordinary]),
            title=_title(job, time_ns, device_ns, found, mean["calls"]),
            evidence=sentences(
                found.evidence if found else "",
                "" if computing_ns else _by_owner(job, rows, column, time_ns),
                profiler_note(job, mean[column], mean[column] - on_host_ns),
                "" if has_operators else "No operators were recorded, so their time counts as Python's.",
            ),
            advice=found.advice if found else advice.fewer_launches(job),
            bound_ns=max(by_rank["net_exposed_ns"].max() + computing_ns, time_ns - device_ns) + gaps_ns,
            repair=_as_graphs if by_graphs else _without_overhead,
            beyond_repair_ns=computing_ns,
            basis=Basis.BOUND,  # no real change takes all of the host's time away
            named_ns=time_ns,
            why_more="graphs also close the gaps between kernels" if gaps_ns else why_more,
            sites=found.sites if found else costliest_lines(job, rows, column),
        )
    ]


def _unusual_on_cpu(job: Job, time_ns: float, found: Leader | None) -> bool:
    step_ns = mean_step_ns(job)
    if found and found.net_ns >= (_ORDINARY_FOR_AN_OWNER if found.is_owner else SMALLEST_SHARE) * step_ns:
        return True
    return time_ns >= _ORDINARY_ON_CPU * step_ns


def _title(job: Job, time_ns: float, device_ns: float, found: Leader | None, calls: float) -> str:
    if device_ns:
        return (
            f"The CPU needs {duration(time_ns / 1000)} to launch a step that the GPU computes in "
            f"{duration(device_ns / 1000)}"
        )
    opening = "The GPU waits for the CPU for"
    if job.mode == Mode.CPU:
        opening = "Overhead takes" if found and found.computing_ns else "Work outside compute takes"
    if not found:
        spread = f", spread over {calls:,.0f} operator calls" if calls >= 2 else ""
        return f"{opening} {of_step(job, time_ns)}{spread}"
    part = duration(found.net_ns / 1000)
    part = "all" if part == duration(time_ns / 1000) else part
    return f"{opening} {of_step(job, time_ns)}, {part} of it {found.what}"


def _by_owner(job: Job, rows: pd.DataFrame, column: str, time_ns: float) -> str:
    """The owners' parts of `time_ns`; '' where one owner has it all."""
    sums = per_step(job, rows, ["owner"], [column, "profiler_ns"]).set_index("owner")
    net = (sums[column] - sums["profiler_ns"]).clip(lower=0).sort_values(ascending=False, kind="stable")
    shares = net / max(net.sum(), 1)
    listed = shares[shares > _SMALLEST_LISTED].head(_OWNERS_LISTED)
    parts = [
        f"{OWNER_TITLES[Owner(owner).word]} ({duration(share * time_ns / 1000)})"
        for owner, share in zip(listed.index, listed, strict=True)
    ]
    return f"The time goes to {', '.join(parts[:-1])} and {parts[-1]}." if len(parts) > 1 else ""


def _without_overhead(replay: Replay) -> Edit:
    return replay.scaled(caused_by(replay, Cause.HOST_DISPATCH) & ~owned_by(replay, *HAVE_OWN_RULES), 0)


def _as_graphs(replay: Replay) -> Edit:
    launch_latency = caused_by(replay, Cause.DEVICE_GAP) & ~replay.labels.unexplained
    return _without_overhead(replay) * replay.scaled(launch_latency, 0)
