"""The one thing, if there is one, that holds much of the host time for which the device waits."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tracekit.findings import advice
from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import caused_by, mean_time_ns, owned_by, part_of, without
from tracekit.findings.comparisons import GENERAL_OWNERS, stalled_share
from tracekit.findings.finding import Basis, function_of
from tracekit.findings.remedy import sentences
from tracekit.findings.spots import largest_first
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import at_site, of_step, quoted
from tracekit.job.account.cpu_use import time_off_core
from tracekit.job.account.user_lines import with_kernel_keys
from tracekit.job.counted_steps import mean_step_ns, per_rank, per_step
from tracekit.job.job import Job
from tracekit.model.device_kinds import TIME_SLICE_NS
from tracekit.model.sites import Site, SiteKind
from tracekit.model.terms import OWNER_TITLES, Cause, Owner, Phase
from tracekit.model.vocabulary.host_time import makes_many_views
from tracekit.text import duration

_DOMINANT_IDLE_SHARE = 0.4  # In an ordinary model the commonest operator holds a quarter or less.
_SLOW_CALL_NS = 100_000  # ordinary dispatch takes 5 to 30 us
_FEWEST_CALLS_IN_LOOP = 100

_VECTORISE = (
    "Replace the loop with operators on whole tensors (for a list of tensors, `torch.stack` or the "
    "`torch._foreach_` functions), or compile it."
)
_LOG_LESS = "If it only logs or keeps books, run it less often."
_FEWER_PIECES = (
    "The call makes one tensor for each piece. Split into fewer pieces, or keep the data in one tensor and "
    "index it by offsets."
)
_CALL_LESS = "Call it less often, or on fewer tensors. `--show flame` shows what it spends that time on."
_CHEAPER_LAUNCH = (
    "Make that kernel's launch cheaper: look for set-up that its wrapper repeats on every call, such as "
    "building descriptors or looking up a tuned configuration, and do it once. Capturing it in a CUDA graph "
    "also removes the cost."
)


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    """Once the leader is set aside, another may lead what is left."""
    found = _leader(job, cells)
    return found + find(job, without(cells, found[0].claim)) if found else []


def _leader(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    """The idle time divides into stalls in Python, owners with a setting of their own, and spots."""
    dispatch = caused_by(cells, Cause.HOST_DISPATCH)
    # Without operators, all host time looks like Python.
    stalls = Candidate(job, part_of(dispatch, stalled_share(dispatch) * ("has_operators" in job.features)))
    idle_ns = Candidate(job, dispatch).time_ns
    if _dominates(stalls, idle_ns) and stalls.time_ns >= _off_core_in_glue_ns(job, dispatch):
        return [_python_stall(stalls)]

    rest = pd.concat([dispatch[dispatch["owner"] != Owner.SYNC_REFILL], _in_tiny_operators(job, cells)])
    by_owner = ~rest["owner"].isin(GENERAL_OWNERS) & ~rest["side_work"] & (rest["cause"] != Cause.COMPUTE)
    spot = np.where(by_owner, rest["owner"], len(Owner) + rest["spot"])
    leader = next(largest_first(job, rest, spot), None)
    if leader is None:
        return []
    idle_ns += mean_time_ns(job, caused_by(leader.cells, Cause.COMPUTE))
    if not _dominates(leader, idle_ns):
        return []
    return _costly_owner(leader) if by_owner[leader.cells.index].all() else _costly_calls(leader)


def _dominates(part: Candidate, idle_ns: float) -> bool:
    return part.exceeds_noise and part.time_ns > _DOMINANT_IDLE_SHARE * idle_ns


def _named(found: Candidate, where: str, evidence: str, fix: str) -> Suspect:
    return found.named(
        "host_bound",
        subject=function_of(found.sites),
        title=f"{found.job.device.waits_for_host} {of_step(found.job, found.time_ns)} {where}",
        evidence=sentences(evidence, found.profiler_note),
        advice=fix,
        basis=Basis.BOUND,
    )


def _means(found: Candidate, key: str, amount: str) -> "pd.Series[float]":
    """Per step and rank, the largest first."""
    means = per_step(found.job, found.cells, [key], [amount]).set_index(key)[amount] / len(found.ranks)
    return means.sort_values(ascending=False, kind="stable")


def _python_stall(stalls: Candidate) -> Suspect:
    """Python that runs for long without calling an operator. Compiling a model does nothing for it."""
    job, by_site = stalls.job, _means(stalls, "site", "time_ns")
    is_spread = by_site.iloc[1:].sum() > by_site.iloc[0] / 10
    parts = [
        f"{duration(ns / 1000)} {at_site(site)}" for site, ns in zip(by_site.index[:3], by_site, strict=False)
    ]
    has_stacks = "stacks" in job.features or job.noted("samples")
    suspect = _named(
        stalls,
        where=f"in Python{', most of all' if is_spread else ''} {at_site(by_site.index[0])}",
        evidence=f"Python takes {', '.join(parts)}." if is_spread else "",
        fix=sentences(
            advice.for_owner(job, "python"), "" if has_stacks else "`tracekit collect` names its line."
        ),
    )
    # A line that trains, such as `trainer.train()`, holds a library's ordinary Python too.
    leading = stalls.cells[stalls.cells["site"] == by_site.index[0]]
    is_library_call = has_stacks and by_site.index[0].is_python and not leading["side_work"].any()
    return replace(suspect, least_ns=_ordinary_ns(job)) if is_library_call else suspect


def _ordinary_ns(job: Job) -> float:
    """On a CPU nothing hides a framework's own Python, so every job has some."""
    return job.device.ordinary_in_library * mean_step_ns(job)


def _off_core_in_glue_ns(job: Job, dispatch: pd.DataFrame) -> float:
    """A thread that loses its core between two operators seems to stall there. This is how long it might."""
    lost_ns, cpu_ns = (per_rank(job, time_off_core(job), name).mean() for name in ("lost_ns", "cpu_ns"))
    python = owned_by(dispatch, Owner.PYTHON)
    glue_ns = (per_rank(job, python, "host_ns") - per_rank(job, python, "stall_ns")).mean()
    return float(min(lost_ns, 2 * (glue_ns * lost_ns / max(cpu_ns, 1) + TIME_SLICE_NS)))


def _in_tiny_operators(job: Job, cells: pd.DataFrame) -> pd.DataFrame:
    """A CPU's compute in spots whose operators are so small that it is the cost of calling them."""
    cells = cells[cells["place"] > 0]
    spot = cells["spot"].to_numpy()
    work_ns = cells["work_ns"] * (cells["cause"] == Cause.COMPUTE)
    is_tiny = np.bincount(spot, work_ns) < job.device.tiny_call_ns * np.bincount(spot, cells["calls"])
    return caused_by(cells[is_tiny[spot]], Cause.COMPUTE)


def _costly_owner(leader: Candidate) -> list[Suspect]:
    job, owner = leader.job, Owner(leader.cells["owner"].iloc[0]).word
    suspect = _named(leader, f"in {OWNER_TITLES[owner]}", "", advice.for_owner(job, owner))
    return [replace(suspect, subject=owner, least_ns=_ordinary_ns(job))]


def _costly_calls(leader: Candidate) -> list[Suspect]:
    job, calls = leader.job, leader.mean("calls")
    site: Site = _means(leader, "site", "time_ns").index[0]
    call_ns = Candidate(job, leader.cells, "host_ns").time_ns / max(calls, 1)
    rate = f"It is called {calls:,.0f} times per step, at {duration(call_ns / 1000)} per call."
    if late := _slow_launch(leader):
        return [late]
    if makes_many_views(site.name):
        return [_named(leader, at_site(site), rate, _FEWER_PIECES)]
    if call_ns > _SLOW_CALL_NS and site.kind == SiteKind.OPERATOR:
        return [_named(leader, at_site(site), rate, _CALL_LESS)]
    # A few ordinary calls lead only because the host does little else. Autograd's loops are not the user's.
    own_calls = leader.cells[~leader.cells["phase"].isin((Phase.BACKWARD, Phase.OPTIMIZER))]
    if per_rank(job, own_calls, "calls").max() < _FEWEST_CALLS_IN_LOOP:
        return []
    commonest = quoted(str(_means(leader, "operator", "calls").index[0]))
    is_tiny = len(caused_by(leader.cells, Cause.COMPUTE))
    evidence = sentences(
        f"That code calls {calls:,.0f} operators per step, most often {commonest}.",
        "They are so small that their own time counts as overhead." if is_tiny else "",
    )
    fix = sentences(_VECTORISE, _LOG_LESS if leader.cells["side_work"].all() else "")
    return [_named(leader, at_site(leader.sites[0].site if leader.sites else site), evidence, fix)]


def _slow_launch(leader: Candidate) -> Suspect | None:
    """In a compiled graph no operator names the place, but the kernel that comes late does."""
    job = leader.job
    late = with_kernel_keys(job, job.gather("late_launches"))
    late = per_step(job, late[late["rank"].isin(leader.ranks)], ["name"], ["exposed_ns", "runs"])
    if not len(late):
        return None
    own = late.iloc[int(late["exposed_ns"].argmax())]
    total_ns, runs = own["exposed_ns"] / len(leader.ranks), own["runs"] / len(leader.ranks)
    if total_ns < leader.time_ns / 2 or total_ns < _SLOW_CALL_NS * runs:
        return None
    return _named(
        Candidate(job, part_of(leader.cells, total_ns / leader.time_ns)),
        where=f"just before the launch of {quoted(own['name'])}",
        evidence=f"The GPU idles for {duration(total_ns / runs / 1000)} before that kernel, {runs:,.0f} "
        "times per step.",
        fix=_CHEAPER_LAUNCH,
    )
