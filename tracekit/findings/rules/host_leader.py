"""The one thing, if there is one, that holds much of the host time for which the device waits."""

from dataclasses import dataclass

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.remedy import sentences
from tracekit.findings.suspect import at_site, quoted
from tracekit.job.account.cpu_use import time_off_core
from tracekit.job.account.dispatch import host_rows
from tracekit.job.account.places import line_places, with_places
from tracekit.job.account.user_lines import LineTime, costliest_lines, kernel_lines, with_kernel_keys
from tracekit.job.counted_steps import per_rank, per_step
from tracekit.job.job import Job, once
from tracekit.job.peers.slow_ranks import ordinary_ranks
from tracekit.model.sites import COMPILATION, Site
from tracekit.model.terms import OWNER_TITLES, Mode, Owner
from tracekit.model.vocabulary.host_time import makes_many_views
from tracekit.text import duration

HAVE_OWN_RULES = (Owner.GC, Owner.CHECKPOINT, Owner.DATA_LOADER, Owner.DESCHEDULED)
# The ordinary cost of running operators one by one. Each of the other owners has a setting of its own.
_GENERAL = (Owner.PYTHON, Owner.OPERATOR, Owner.AUTOGRAD, Owner.SYNC_REFILL)

_MUCH = 0.4  # of the idle time. In an ordinary model the commonest operator holds a quarter or less.
# A common operator or kernel can hold much by numbers alone. It stands out if each call is this much slower.
_TIMES_OTHERS = 5
_SLOW_CALL_NS = 100_000  # ordinary dispatch takes 5 to 30 us
# A line that calls a model runs dozens of different operators; a loop's body runs a few, over and over.
_MOST_OPERATORS_IN_LOOP = 8
_FEWEST_CALLS_IN_LOOP = 100
# On the CPU, calling an operator on a few numbers takes 2 to 20 us. A model's operators take ten times that.
_TINY_CALL_NS = 40_000
_TIME_SLICE_NS = 4_000_000  # one tick of Linux's scheduler, as most kernels are built

_VECTORISE = (
    "Replace the loop with operators on whole tensors (for a list of tensors, `torch.stack` or the "
    "`torch._foreach_` functions), or compile it."
)


@dataclass(frozen=True)
class Leader:
    what: str  # completes "5 ms of it ..."
    net_ns: float  # per step, less the profiler's cost
    profiler_ns: float
    evidence: str
    advice: str
    sites: tuple[LineTime, ...]
    is_owner: bool = False  # and not a place in the program
    computing_ns: float = 0  # the part of `net_ns` that the ledger counts as compute
    place: Site | None = None  # of a loop


@once
def overhead_rows(job: Job) -> pd.DataFrame:
    """The host rows that no other rule answers for."""
    rows = host_rows(job)
    compiles = rows["owner"] == Owner.COMPILE
    compiles[compiles] = rows["site"][compiles] == COMPILATION
    return rows[~rows["owner"].isin(HAVE_OWN_RULES) & ~compiles]


@once
def _ordinary_rows(job: Job) -> pd.DataFrame:
    """What a straggler adds is its own finding, so the words describe the other ranks."""
    rows = overhead_rows(job)
    rows = rows[rows["rank"].isin(ordinary_ranks(job))]
    return rows.assign(net_ns=(rows["exposed_ns"] - rows["profiler_ns"]).clip(lower=0))


def _means(job: Job, rows: pd.DataFrame, by: str, columns: list[str]) -> pd.DataFrame:
    """Per step and ordinary rank, the largest of the first column first."""
    means = per_step(job, rows, [by], columns).set_index(by) / len(ordinary_ranks(job))
    return means.sort_values(columns[0], ascending=False, kind="stable")


def _holds_much(job: Job, net_ns: float, not_in_rows_ns: float = 0) -> bool:
    return bool(net_ns > _MUCH * (_total_net_ns(job) + not_in_rows_ns))


@once
def _total_net_ns(job: Job) -> float:
    return float(per_rank(job, _ordinary_rows(job), "net_ns").sum()) / len(ordinary_ranks(job))


@once
def leader(job: Job) -> Leader | None:
    loop = busy_place(job)
    if loop and loop.computing_ns and not python_stall(job):  # The other figures leave that time out.
        return loop
    return python_stall(job) or _slow_operator(job) or _slow_launch(job) or loop or _costly_owner(job)


@once
def python_stall(job: Job) -> Leader | None:
    """Python that runs for long without calling an operator. Compiling a model does nothing for it."""
    if "has_operators" not in job.features:  # All host time then looks like Python.
        return None
    rows = _ordinary_rows(job)
    # The stalled share of a site holds for all its rows: the device may idle for it in the following step.
    totals = rows.groupby("site")[["stall_ns", "host_ns"]].transform("sum")
    stalled_share = totals["stall_ns"] / totals["host_ns"].clip(lower=1)
    stalls = rows.assign(**{name: rows[name] * stalled_share for name in ("net_ns", "profiler_ns")})
    stalls = stalls[stalled_share > 0]
    by_site = _means(job, stalls, "site", ["net_ns", "profiler_ns"])
    stalled_ns = by_site["net_ns"].sum()
    if not _holds_much(job, stalled_ns) or stalled_ns < _off_core_in_glue_ns(job):
        return None
    site: Site = by_site.index[0]
    others = [f"{duration(by_site['net_ns'][one] / 1000)} {at_site(one)}" for one in by_site.index[1:3]]
    other_ns = by_site["net_ns"].iloc[1:].sum()
    sites = costliest_lines(job, stalls, "net_ns")
    has_stacks = "stacks" in job.features or job.noted("samples")
    return Leader(
        what=f"in Python {at_site(site)}",
        net_ns=by_site["net_ns"].iloc[0],
        profiler_ns=by_site["profiler_ns"].iloc[0],
        evidence=f"Python also takes {' and '.join(others)}."
        if other_ns > by_site["net_ns"].iloc[0] / 10
        else "",
        advice=sentences(
            advice.for_owner(job, "python"), "" if has_stacks else "`tracekit collect` names its line."
        ),
        sites=sites,
        is_owner=_is_library_call(job, site),
    )


def _is_library_call(job: Job, site: Site) -> bool:
    """A line that trains, such as `trainer.train()`, holds a library's ordinary Python too."""
    places = line_places(job)
    return site in places.index[~places["side_work"]]


def _off_core_in_glue_ns(job: Job) -> float:
    """A thread that loses its core between two operators seems to stall there. This is how long it might."""
    steps, rows = time_off_core(job), _ordinary_rows(job)
    thread = _means(job, steps[steps["rank"].isin(ordinary_ranks(job))], "rank", ["lost_ns", "cpu_ns"]).sum()
    python = _means(job, rows[rows["owner"] == Owner.PYTHON], "owner", ["host_ns", "stall_ns"]).sum()
    expected_ns = (python["host_ns"] - python["stall_ns"]) * thread["lost_ns"] / max(thread["cpu_ns"], 1)
    return float(min(thread["lost_ns"], 2 * (expected_ns + _TIME_SLICE_NS)))


def _slow_operator(job: Job) -> Leader | None:
    rows = _ordinary_rows(job)
    rows = rows[rows["operator"] & rows["owner"].isin(_GENERAL)]
    by_site = _means(job, rows, "site", ["net_ns", "host_ns", "profiler_ns", "calls"])
    if not len(by_site) or not _holds_much(job, by_site["net_ns"].iloc[0]):
        return None
    site, own = by_site.index[0], by_site.iloc[0]
    call_ns = (own["host_ns"] - own["profiler_ns"]) / max(own["calls"], 1)
    if makes_many_views(site.name):
        fix = (
            "The call makes one tensor for each piece. Split into fewer pieces, or keep the data in one "
            "tensor and index it by offsets."
        )
    elif call_ns > _SLOW_CALL_NS:
        fix = "Call it less often, or on fewer tensors. `--show flame` shows what it spends that time on."
    elif own["calls"] >= _FEWEST_CALLS_IN_LOOP:
        fix = _VECTORISE
    else:  # A few ordinary calls lead only because the host does little else.
        return None
    return Leader(
        what=at_site(site),
        net_ns=own["net_ns"],
        profiler_ns=own["profiler_ns"],
        evidence=f"It is called {own['calls']:,.0f} times per step, at {duration(call_ns / 1000)} per call.",
        advice=fix,
        sites=costliest_lines(job, rows[rows["site"] == site], "net_ns"),
    )


def _slow_launch(job: Job) -> Leader | None:
    """In a compiled graph no operator names the place, but the kernel that comes late does."""
    rows = with_kernel_keys(job, job.gather("late_launches"))
    by_kernel = _means(job, rows[rows["rank"].isin(ordinary_ranks(job))], "name", ["exposed_ns", "runs"])
    if not len(by_kernel) or not _holds_much(job, by_kernel["exposed_ns"].iloc[0]):
        return None
    name, own, others = str(by_kernel.index[0]), by_kernel.iloc[0], by_kernel.iloc[1:].sum()
    idle_ns = own["exposed_ns"] / own["runs"]
    if idle_ns < max(_SLOW_CALL_NS, _TIMES_OTHERS * others["exposed_ns"] / max(others["runs"], 1)):
        return None
    launched = kernel_lines(job)
    return Leader(
        what=f"just before the launch of {quoted(name)}",
        net_ns=own["exposed_ns"],
        profiler_ns=0,
        evidence=f"The GPU idles for {duration(idle_ns / 1000)} before that kernel, {own['runs']:,.0f} times "
        "per step.",
        advice="Make that kernel's launch cheaper: look for set-up that its wrapper repeats on every call, "
        "such as building descriptors or looking up a tuned configuration, and do it once. Capturing it in a "
        "CUDA graph also removes the cost.",
        sites=costliest_lines(job, launched[launched["name"] == name], "time_ns"),
    )


@once
def busy_place(job: Job) -> Leader | None:
    """A place in the user's code that calls the same few operators over and over, or does side work."""
    rows = _ordinary_rows(job)
    rows = with_places(job, rows[rows["owner"].isin((*_GENERAL, Owner.DTENSOR))])
    by_place = _means(job, rows, "place", ["net_ns", "profiler_ns", "calls"])
    by_place["tiny_ns"] = _in_tiny_operators_ns(job, by_place["calls"])
    by_place["net_ns"] += by_place["tiny_ns"]
    if not len(by_place):
        return None
    best = int(by_place["net_ns"].argmax())
    place, own = by_place.index[best], by_place.iloc[best]
    if not _holds_much(job, own["net_ns"], not_in_rows_ns=own["tiny_ns"]):
        return None
    rows = rows[rows["place"] == place]
    computed = with_places(job, kernel_lines(job))
    computed = computed[(computed["place"] == place) & bool(own["tiny_ns"])]
    operators = pd.concat([rows["site"][rows["operator"]].map(str), computed["operator"]])
    is_side_work = rows["side_work"].all()
    if own["calls"] < _FEWEST_CALLS_IN_LOOP or (
        operators.nunique() > _MOST_OPERATORS_IN_LOOP and not is_side_work
    ):
        return None
    times = pd.concat([rows, computed.rename(columns={"time_ns": "net_ns"})])
    sites = costliest_lines(job, times, "net_ns")
    commonest = _means(job, rows[rows["operator"]], "site", ["calls"]).index[0]
    return Leader(
        what=at_site(sites[0].site if sites else rows["line"].iloc[0]),
        net_ns=own["net_ns"],
        profiler_ns=own["profiler_ns"],
        evidence=sentences(
            f"That code calls {own['calls']:,.0f} operators per step, most often {quoted(str(commonest))}.",
            "They are so small that their own time counts as overhead." if own["tiny_ns"] else "",
        ),
        advice=sentences(
            _VECTORISE, "If it only logs or keeps books, run it less often." * bool(is_side_work)
        ),
        sites=sites,
        computing_ns=own["tiny_ns"],
        place=place,
    )


def _in_tiny_operators_ns(job: Job, calls: "pd.Series[float]") -> "pd.Series[float]":
    """By place, a CPU's compute in operators so small that it is the cost of calling them."""
    if job.mode != Mode.CPU:
        return 0 * calls
    rows = with_places(job, kernel_lines(job))
    rows = rows[rows["rank"].isin(ordinary_ranks(job))]
    compute_ns = _means(job, rows, "place", ["time_ns"])["time_ns"].reindex(calls.index, fill_value=0)
    return compute_ns.where(compute_ns < _TINY_CALL_NS * calls, 0)


def _costly_owner(job: Job) -> Leader | None:
    """The costliest owner, if it is one with a setting of its own."""
    rows = _ordinary_rows(job)
    by_owner = _means(job, rows[rows["owner"] != Owner.SYNC_REFILL], "owner", ["net_ns", "profiler_ns"])
    if not len(by_owner) or not by_owner["net_ns"].iloc[0] or by_owner.index[0] in _GENERAL:
        return None
    owner = Owner(by_owner.index[0])
    return Leader(
        what=f"in {OWNER_TITLES[owner.word]}",
        net_ns=by_owner["net_ns"].iloc[0],
        profiler_ns=by_owner["profiler_ns"].iloc[0],
        evidence="",
        advice=advice.for_owner(job, owner.word),
        sites=costliest_lines(job, rows[rows["owner"] == owner], "net_ns"),
        is_owner=True,
    )
