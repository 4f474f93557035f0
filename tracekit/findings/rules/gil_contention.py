"""Another thread holds the GIL, and the training thread waits for it at whichever line it has reached."""

import numpy as np
import pandas as pd

from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import on_thread, part_of, spread_over
from tracekit.findings.finding import Basis
from tracekit.findings.remedy import sentences
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import at_site, of_step, quoted
from tracekit.job.account.gil_waits import gil_waits
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.comparison import is_near_worst
from tracekit.job.counted_steps import per_step, weights
from tracekit.job.job import Job
from tracekit.model.columns import Array

_SEEN_SHARE = 2 / 3  # of a stall that is all wait, since the samples miss its ends
_THREADS_LISTED = 3

ADVICE = (
    "Run that work less often or on less data, or move it to another process (`multiprocessing.Process`), "
    "and send that process only what is new: pickling holds the GIL too. A further thread does not help."
)


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    waiting = Candidate(job, gil_waits(job), "wait_ns")
    if not waiting.exceeds_noise:
        return []
    waits = waiting.cells
    waits = waits[waits["rank"].isin(waiting.ranks) & (weights(job, waits["step_index"]) > 0)]
    seen = _shared_out(waits, np.array([bool(site.line) for site in waits["line"]]))
    sites = costliest_lines(job, seen, "wait_ns") if len(seen) else ()
    named = per_step(job, waits[waits["thread"] != ""], ["thread"], ["wait_ns"]).set_index("thread")
    by_thread = named["wait_ns"].sort_values(ascending=False)
    threads = [quoted(name) for name in by_thread.index[is_near_worst(by_thread)]]
    holder = f"the thread {threads[0]}" if threads else "another thread"
    place = f" {at_site(sites[0].site)}" if sites else ""
    return [
        waiting.named(
            "gil_contention",
            title=f"The training thread waits for the GIL for {of_step(job, waiting.time_ns)}"
            f"{waiting.where}, while {holder} holds it{place}{waiting.if_only_once}",
            evidence=sentences(
                "Only one thread runs Python at a time, and the training thread needs the GIL back after "
                "every operator. The lines at which it waits are not to blame.",
                f"Others hold it too: {', '.join(threads[1:_THREADS_LISTED])}." if threads[1:] else "",
            ),
            advice=ADVICE,
            sites=sites,
            claim=_claim(job, cells, waits),
            basis=Basis.BOUND,
        )
    ]


def _shared_out(waits: pd.DataFrame, has_line: Array) -> pd.DataFrame:
    """The waits with a line. Each also takes its share of the same thread's waits without one."""
    by_thread = [waits["rank"], waits["thread"]]
    total_ns = waits["wait_ns"].groupby(by_thread).transform("sum")
    seen_ns = (waits["wait_ns"] * has_line).groupby(by_thread).transform("sum")
    return waits.assign(wait_ns=waits["wait_ns"] * total_ns / seen_ns.clip(lower=1))[has_line]


def _claim(job: Job, cells: pd.DataFrame, waits: pd.DataFrame) -> pd.DataFrame:
    """The stalls at the lines where the thread was seen waiting; then other stalls; then any of its time."""
    cells = on_thread(job, cells[cells["step_index"].isin(waits["step_index"])])
    keys = [cells["step_index"], cells["line"]]
    at_line = waits.groupby(["step_index", "waiting_line"], sort=False)["wait_ns"].sum().to_dict()
    waited_ns = np.array([at_line.get(key, 0) for key in zip(*keys, strict=True)])
    stalled_ns = cells["stall_ns"].groupby(keys, sort=False).transform("sum").clip(lower=1)
    stalls, host = (cells[amount] / cells["thread_ns"].clip(lower=1) for amount in ("stall_ns", "host_ns"))
    seen = stalls * np.where(waited_ns >= _SEEN_SHARE * stalled_ns, 1, waited_ns / stalled_ns)
    wait_ns, stall_ns = job.by_step(waits, "wait_ns"), job.by_step(cells, "stall_ns")
    is_all_wait = wait_ns >= _SEEN_SHARE * stall_ns
    in_stalls_ns = np.where(is_all_wait, stall_ns, job.by_step(cells, seen * cells["thread_ns"]))
    wanted_ns = np.maximum(wait_ns, in_stalls_ns)
    return part_of(cells, spread_over(job, cells, wanted_ns, [seen, stalls, host, 1], amount="thread_ns"))
