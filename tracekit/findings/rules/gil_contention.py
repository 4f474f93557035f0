"""Another thread holds the GIL, and the training thread waits for it at whichever line it has reached."""

from functools import partial

import numpy as np
import pandas as pd

from tracekit.findings.candidate import worst_first
from tracekit.findings.claims import caused_by, part_of, removed, sum_by_step
from tracekit.findings.finding import Basis
from tracekit.findings.noise import exceeds_noise
from tracekit.findings.remedy import sentences
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import at_site, if_only_once, of_step, quoted
from tracekit.job.account.gil_waits import gil_waits
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.counted_steps import per_rank, per_step, weights
from tracekit.job.job import Job
from tracekit.model.columns import Array
from tracekit.model.terms import HOST_CAUSES, Cause, Mode
from tracekit.text import rank_list

# The samples miss the ends of a wait. So stalls count in whole once the waits explain this share.
_MOST_OF_A_STALL = 2 / 3
_THREADS_LISTED = 3
_SHARE_OF_LEADER = 0.25  # a busy thread with less may only have been mistaken for the holder now and then

_ADVICE = (
    "Run that work less often or on less data, or move it to another process (`multiprocessing.Process`), "
    "and send that process only what is new: pickling holds the GIL too. A further thread does not help."
)


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    waits = gil_waits(job)
    by_rank = per_rank(job, waits, "wait_ns")
    if not exceeds_noise(job, by_rank.max()):
        return []
    ranks = worst_first(by_rank)
    waits = waits[waits["rank"].isin(ranks) & (weights(job, waits["step_index"]) > 0)]
    wait_ns, claim = by_rank[ranks].mean(), _claim(job, cells, waits)

    seen = _shared_out(waits, np.array([bool(site.line) for site in waits["line"]]))
    sites = costliest_lines(job, seen, "wait_ns") if len(seen) else ()
    named = per_step(job, waits[waits["thread"] != ""], ["thread"], ["wait_ns"]).set_index("thread")
    by_thread = named["wait_ns"].sort_values(ascending=False)
    threads = [quoted(name) for name in by_thread.index[by_thread >= _SHARE_OF_LEADER * by_thread.max()]]
    holder = f"the thread {threads[0]}" if threads else "another thread"
    place = f" {at_site(sites[0].site)}" if sites else ""
    where = "" if len(ranks) == len(job.ranks) else f" on {rank_list(ranks)}"
    return [
        Suspect(
            kind="gil_contention",
            ranks=ranks,
            title=f"The training thread waits for the GIL for {of_step(job, wait_ns)}{where}, while {holder} "
            f"holds it{place}" + if_only_once(job, waits["step_index"].unique()),
            evidence=sentences(
                "Only one thread runs Python at a time, and the training thread needs the GIL back after "
                "every operator. The lines at which it waits are not to blame.",
                f"Others hold it too: {', '.join(threads[1:_THREADS_LISTED])}." if threads[1:] else "",
            ),
            advice=_ADVICE,
            sites=sites,
            bound_ns=by_rank.max(),
            claim=claim,
            repair=partial(removed, claim=claim),
            basis=Basis.BOUND,
            named_ns=wait_ns,
            why_more="all ranks wait for the one where it takes longest",
        )
    ]


def _shared_out(waits: pd.DataFrame, has_line: Array) -> pd.DataFrame:
    """The waits with a line. Each also takes its share of the same thread's waits without one."""
    by_thread = [waits["rank"], waits["thread"]]
    total_ns = waits["wait_ns"].groupby(by_thread).transform("sum")
    seen_ns = (waits["wait_ns"] * has_line).groupby(by_thread).transform("sum")
    return waits.assign(wait_ns=waits["wait_ns"] * total_ns / seen_ns.clip(lower=1))[has_line]


def _rounded_up(share: Array) -> Array:
    return np.where(share >= _MOST_OF_A_STALL, 1, share)


def _claim(job: Job, cells: pd.DataFrame, waits: pd.DataFrame) -> pd.DataFrame:
    """The stalls at the lines where the thread was seen waiting; then other stalls; then any of its time."""
    cells = caused_by(cells, *HOST_CAUSES, *([Cause.COMPUTE] if job.mode == Mode.CPU else []))
    cells = cells[cells["step_index"].isin(waits["step_index"])]
    keys = [cells["step_index"], cells["line"]]
    at_line = waits.groupby(["step_index", "waiting_line"], sort=False)["wait_ns"].sum().to_dict()
    waited_ns = np.array([at_line.get(key, 0) for key in zip(*keys, strict=True)])
    stalled_ns = cells["stall_ns"].groupby(keys, sort=False).transform("sum").clip(lower=1)
    share = _rounded_up(waited_ns / stalled_ns.to_numpy())
    claim = part_of(cells, share * cells["stall_ns"] / cells["host_ns"].clip(lower=1))

    wanted_ns = sum_by_step(job, waits, "wait_ns")
    thread_ns = cells[["host_ns", "work_ns"]].max(axis=1).clip(lower=1)
    taken = claim["share"].reindex(cells.index, fill_value=0)
    for offered_ns in (cells["stall_ns"], cells["host_ns"], thread_ns):
        parts = cells.assign(
            taken_ns=taken * thread_ns, free_ns=(offered_ns - taken * thread_ns).clip(lower=0)
        )
        missing_ns = np.maximum(wanted_ns - sum_by_step(job, parts, "taken_ns"), 0)
        needed = _rounded_up(missing_ns / np.maximum(sum_by_step(job, parts, "free_ns"), 1))
        taken += needed[cells["step_index"]] * parts["free_ns"] / thread_ns
    return part_of(cells, taken)
