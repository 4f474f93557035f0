"""Data moves while nothing computes."""

import numpy as np

from tracekit.analysis.communication import UNAVOIDABLE, described
from tracekit.analysis.job import Job
from tracekit.analysis.ledger import mean_ns
from tracekit.analysis.steps import mean_step_ns, per_step
from tracekit.findings import advice
from tracekit.findings.suspect import SMALLEST_SHARE, Suspect, matters, of_step, worst_first
from tracekit.model.terms import Cause, Phase
from tracekit.text import duration

_LINK_BOUND = 0.15  # of the step, in transfers that no schedule can hide


def find(job: Job) -> list[Suspect]:
    total = mean_ns(job, Cause.COMM_TRANSFER)
    if not matters(job, total):
        return []
    rows = described(job)
    avoidable = ~rows["exposure"].isin(UNAVOIDABLE) & ~rows["bubble"]
    moving = rows.assign(
        ns=(rows["exposed_ns"] - rows["lost_ns"]).clip(0, rows["transfer_ns"]), avoidable=avoidable
    )
    means = per_step(job, moving, ["rank", "kind", "phase", "exposure", "avoidable"], ["ns"])
    means["ns"] *= total / max(means["ns"].sum(), 1)  # collectives that ran at once each counted the time
    open_ = means[means["avoidable"]]
    stuck = total - open_["ns"].sum()
    unknown = "" if job.complete else " With peers missing, some of it may be waiting for them."
    ranks = worst_first(means.groupby("rank")["ns"].sum())

    if open_["ns"].sum() >= SMALLEST_SHARE * mean_step_ns(job):
        (kind, phase), most = next(iter(open_.groupby(["kind", "phase"])["ns"].sum().nlargest(1).items()))  # type: ignore[misc]
        evidence = f"Most is {kind} launched in the {Phase(phase).word} phase ({duration(most / 1000)})."
        if stuck > 0.05 * total:
            evidence += f" Another {duration(stuck / 1000)} has nothing to hide behind."
        cure = advice.for_overlap(job, kind)
        if (behind := open_["ns"][open_["exposure"] == "behind_compute"].sum()) > most / 4:
            evidence += (
                f" The step's first all-gather ({duration(behind / 1000)}) waits behind unrelated compute."
            )
            cure = "Record an event after `optimizer.step()`, and pass it to the root module's `set_post_optim_event`."
        title = f"Communication that could be hidden is exposed for {of_step(job, open_['ns'].sum())}"
        factor, bound = (
            np.where(avoidable, 1 - moving["ns"] / rows["transfer_ns"].clip(lower=1), 1),
            open_["ns"].sum(),
        )
    elif total >= _LINK_BOUND * mean_step_ns(job):
        title = f"Communication with nothing to hide behind takes {of_step(job, total)}"
        evidence = "It is the first all-gather or the last reduction of a pass, or sends between stages. The saving is for half the bytes."
        cure = "Send less: communicate in bfloat16 if you do not yet, make the first and last groups or buckets smaller, or accumulate gradients."
        factor, bound = np.full(len(rows), 0.5), total / 2
    else:
        return []
    return [
        Suspect(
            "exposed_comm",
            ranks,
            title,
            evidence + unknown,
            cure,
            bound,
            lambda replay: replay.scaled_transfers(factor),
            exact=job.complete,
        )
    ]
