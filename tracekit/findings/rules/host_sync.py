"""The host waits for the device, loses its lead, and the device then waits for the host."""

import numpy as np

from tracekit.findings import advice
from tracekit.findings.host_time import beyond_profiler, profiler_note, rank_means, rows_of
from tracekit.findings.remedy import sentences
from tracekit.findings.rules.host_leader import python_stall
from tracekit.findings.suspect import Basis, Suspect, of_step, quoted, worst_first
from tracekit.job.account.syncs import chosen_syncs
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.counted_steps import per_step
from tracekit.job.job import Job
from tracekit.model.terms import Owner
from tracekit.replay.simulate import Edit
from tracekit.text import duration

# Replay keeps the profiler's cost in the refill. Beyond this share of it, its saving is only a ceiling.
_PROFILERS_SHARE_IGNORED = 0.1


def find(job: Job) -> list[Suspect]:
    means = rank_means(job, rows_of(job, Owner.SYNC_REFILL))
    refill = means.mean()
    # A sync that only lays bare a stall in Python is the symptom.
    if not beyond_profiler(job, refill["exposed_ns"], refill["profiler_ns"]) or python_stall(job):
        return []
    rows = chosen_syncs(job)
    by_site = per_step(job, rows, ["call", "site"], ["calls", "blocked_ns", "refill_ns"])
    if not len(by_site):
        return []
    by_site[["calls", "blocked_ns", "refill_ns"]] /= len(job.ranks)
    worst = by_site.sort_values("refill_ns").iloc[-1]
    worst_net_ns = worst["refill_ns"] * min(refill["net_exposed_ns"] / max(by_site["refill_ns"].sum(), 1), 1)
    is_exact = refill["profiler_ns"] < _PROFILERS_SHARE_IGNORED * refill["exposed_ns"]
    return [
        Suspect(
            kind="host_sync",
            ranks=worst_first(means["net_exposed_ns"]),
            title=f"Syncs leave the GPU idle for {of_step(job, refill['net_exposed_ns'])}, most of all "
            f"{quoted(worst['site'] or worst['call'])}",
            evidence=sentences(
                f"That one ({worst['call']}) is {worst['calls']:,.0f} of {by_site['calls'].sum():,.0f} "
                f"blocking calls per step. It blocks the CPU for {duration(worst['blocked_ns'] / 1000)}, and "
                f"the GPU then idles for {duration(worst_net_ns / 1000)} while its queue refills.",
                profiler_note(job, refill["exposed_ns"], refill["profiler_ns"]),
            ),
            advice=advice.for_syncs(job),
            bound_ns=means["net_exposed_ns"].max(),
            repair=lambda replay: Edit(np.ones(len(replay.labels)), no_syncs=True),
            basis=Basis.REPLAY if is_exact else Basis.BOUND,
            named_ns=refill["net_exposed_ns"],
            why_more="a CPU that runs ahead also hides its other delays",
            sites=costliest_lines(job, rows, "refill_ns"),
        )
    ]
