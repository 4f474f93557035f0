"""The host waits for the device, loses its lead, and the device then waits for the host."""

import numpy as np
import pandas as pd

from tracekit.findings import advice
from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import owned_by
from tracekit.findings.finding import Basis
from tracekit.findings.remedy import sentences
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step, quoted
from tracekit.job.account.syncs import chosen_syncs
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.counted_steps import per_step
from tracekit.job.job import Job
from tracekit.model.terms import Owner
from tracekit.replay.simulate import Edit
from tracekit.text import duration

# Replay keeps the profiler's cost in the refill. Beyond this share of it, its saving is only a ceiling.
_PROFILERS_SHARE_IGNORED = 0.1


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    refill = Candidate(job, owned_by(cells, Owner.SYNC_REFILL))
    if not refill.exceeds_noise:
        return []
    rows = chosen_syncs(job)
    by_site = per_step(job, rows, ["call", "site"], ["calls", "blocked_ns", "refill_ns"])
    if not len(by_site):
        return []
    by_site[["calls", "blocked_ns", "refill_ns"]] /= len(job.ranks)
    worst = by_site.sort_values("refill_ns").iloc[-1]
    worst_net_ns = worst["refill_ns"] * min(refill.time_ns / max(by_site["refill_ns"].sum(), 1), 1)
    is_exact = refill.mean("profiler_ns") < _PROFILERS_SHARE_IGNORED * refill.mean("time_ns")
    return [
        refill.named(
            "host_sync",
            title=f"Syncs leave the GPU idle for {of_step(job, refill.time_ns)}, most of all "
            f"{quoted(worst['site'] or worst['call'])}",
            evidence=sentences(
                f"That one ({worst['call']}) is {worst['calls']:,.0f} of {by_site['calls'].sum():,.0f} "
                f"blocking calls per step. It blocks the CPU for {duration(worst['blocked_ns'] / 1000)}, and "
                f"the GPU then idles for {duration(worst_net_ns / 1000)} while its queue refills.",
                refill.profiler_note,
            ),
            advice=advice.for_syncs(job),
            repair=lambda replay: Edit(np.ones(len(replay.labels)), no_syncs=True),
            basis=Basis.REPLAY if is_exact else Basis.BOUND,
            why_more="a CPU that runs ahead also hides its other delays",
            sites=costliest_lines(job, rows, "refill_ns"),
        )
    ]
