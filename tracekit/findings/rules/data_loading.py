"""The device waits for the next batch."""

from tracekit.findings import advice
from tracekit.findings.host_time import beyond_profiler, profiler_note, rank_means, rows_of, worst_rank
from tracekit.findings.remedy import sentences
from tracekit.findings.suspect import Basis, Suspect, at_site, least_worth_moving_ns, of_step, worst_first
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.job import Job
from tracekit.model.terms import Cause, Mode, Owner
from tracekit.replay.edits import caused_by
from tracekit.text import duration

_NEEDED_EACH_TIME = "Also check whether that line repeats work that could be done once."


def find(job: Job) -> list[Suspect]:
    rows = rows_of(job, Owner.DATA_LOADER)
    means = rank_means(job, rows)
    worst = worst_rank(means, "net_host_ns")
    if not beyond_profiler(job, worst["host_ns"], worst["profiler_ns"]):
        return []
    ranks = worst_first(means["net_host_ns"])
    mean = means.loc[ranks].mean()
    idle = "The GPU stands idle" if job.mode == Mode.GPU else "Training stands still"
    profilers_share = mean["profiler_ns"] / mean["host_ns"]
    sites = costliest_lines(job, rows[rows["rank"].isin(ranks)], "host_ns")
    in_process = "loader_in_process" in job.features
    leader = at_site(sites[0].site) if in_process and sites and sites[0].time_ns > mean["host_ns"] / 2 else ""
    return [
        Suspect(
            kind="data_loading",
            ranks=ranks,
            title=f"The training loop waits for its data loader for {of_step(job, mean['net_host_ns'])}"
            + (leader and f", mostly {leader}"),
            evidence=sentences(
                "Batches are loaded without workers." if in_process else "",
                f"{idle} for {duration(mean['net_exposed_ns'] / 1000)} of that time.",
                profiler_note(job, mean["host_ns"], mean["profiler_ns"]),
            ),
            advice=sentences(advice.for_loader(job), leader and _NEEDED_EACH_TIME),
            bound_ns=worst["net_host_ns"],
            repair=lambda replay: replay.scaled(caused_by(replay, Cause.DATA_LOADING), profilers_share),
            # Workers take all the loading off the thread. More of them may be too few still.
            basis=Basis.BOUND if "loader_workers" in job.features else Basis.REPLAY,
            named_ns=mean["net_host_ns"],
            why_more="all ranks wait for whichever loader is slowest in a step",
            least_ns=least_worth_moving_ns(job),
            sites=sites,
        )
    ]
