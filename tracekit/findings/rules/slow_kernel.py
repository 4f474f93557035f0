"""Work that does little arithmetic takes a large part of the step on every rank.

Indexing, scatter and sort kernels slow down by orders of magnitude on unlucky input. Other simple operators
are cheap beside a model's matrix products, unless a line gives them far more data than the step needs. For
the rest a trace holds no evidence that they could be faster, unless some rank runs them faster; that is a
straggler.
"""

import re
from functools import partial, reduce
from operator import mul

import numpy as np
import pandas as pd

from tracekit.findings.host_time import python_ns_at
from tracekit.findings.remedy import sentences
from tracekit.findings.rules.host_leader import leader
from tracekit.findings.suspect import Basis, Suspect, at_site, of_step, quoted, worst_first
from tracekit.job.account.places import with_places
from tracekit.job.account.user_lines import costliest_lines, kernel_lines
from tracekit.job.counted_steps import job_steps, mean_step_ns, per_step
from tracekit.job.job import Job
from tracekit.job.peers.peers import beside_baseline
from tracekit.model.terms import Cause, Mode
from tracekit.model.vocabulary.host_time import is_aten_operator
from tracekit.model.vocabulary.kernel_names import is_copy
from tracekit.model.vocabulary.spans import data_movement, depends_on_data, is_costly_layer
from tracekit.replay.edits import caused_by, named
from tracekit.replay.simulate import Edit, Replay
from tracekit.tables.device.kernels import kernels_by_rank
from tracekit.text import duration, plural

_LEAST_SHARE = 0.10  # of the step; in a healthy model such kernels take a few percent
_LONG_US = 1000  # a GPU streams about a gigabyte in this time, more than most such kernels touch
_LEAST_SHARE_OF_A_PLACE = 0.15  # of the step; the healthy jobs of the mistakes benchmark reach 4%
_NEARLY_ALL = 0.8
_SIMPLE_CLASSES = ("elementwise", "copy", "reduction")

_ADVICE = {
    "embedding": "The rows of repeated indices are added up one after another. If most are padding, give the "
    "embedding a `padding_idx`, whose row then gets no gradient.",
    "indexing": "Repeated indices are handled one after another, so leave out padding. If this is the "
    "backward of `table[ids]`, use `torch.nn.functional.embedding(ids, table)` instead.",
    "sorting": "Sort less: filter the input first, or use `topk` where only the largest values are needed.",
    "": "Look at its input with `--show operators`. Many repeated indices slow it down, so leave out "
    "padding.",
}
_FOR_A_LINE = (
    "Check whether that line needs all the data that it works on. Select or sample first, compute once what "
    "does not change, and compute what is only logged less often."
)


def find(job: Job) -> list[Suspect]:
    return _data_dependent_kernel(job) or _costly_place(job)


def _data_dependent_kernel(job: Job) -> list[Suspect]:
    if job.mode != Mode.GPU:
        return []
    rows = kernels_by_rank(job)
    rows = rows[rows["peers_mean_us"] >= _LONG_US]
    rows = rows[np.array([depends_on_data(operator) for operator in rows["operator"]], bool)]
    # What a rank takes beyond its peers is a straggler's, and not this finding's.
    shared_us = rows["per_step_us"] - rows["excess_us"]
    shared_ns = 1000 * shared_us.groupby([rows["full_name"], rows["rank"]]).sum()
    if not len(rows) or shared_ns.max() < _LEAST_SHARE * mean_step_ns(job):
        return []
    full_name = shared_ns.index[int(shared_ns.argmax())][0]
    kernel = rows[rows["full_name"] == full_name].sort_values("per_step_us").iloc[-1]
    pattern, lines = re.compile(f"^{re.escape(full_name)}$"), kernel_lines(job)
    return [
        Suspect(
            kind="slow_kernel",
            ranks=worst_first(shared_ns[full_name]),
            title=f"{quoted(kernel['name'])} takes {of_step(job, shared_ns.max())}, though it only moves "
            "data",
            evidence=f"{quoted(kernel['operator'])} launches it {plural(round(kernel['calls']), 'time')} per "
            f"step, and one run takes {duration(kernel['peers_mean_us'])}.",
            advice=_ADVICE[data_movement(kernel["operator"])],
            sites=costliest_lines(job, lines[lines["full_name"] == full_name], "time_ns"),
            bound_ns=shared_ns.max(),
            repair=lambda replay: replay.scaled(named(replay, pattern) & caused_by(replay, Cause.COMPUTE), 0),
            basis=Basis.BOUND,
        )
    ]


def _costly_place(job: Job) -> list[Suspect]:
    """Simple operators at one place in the user's code: one operator in the model, or all of side work."""
    rows = _simple_work(job)
    if not len(rows):
        return []
    rows["what"] = rows["operator"].where(~rows["side_work"], "")
    by_place = per_step(job, rows, ["place", "what"], ["shared_ns"])
    if not by_place["shared_ns"].max() >= _LEAST_SHARE_OF_A_PLACE * mean_step_ns(job) * len(job.ranks):
        return []
    place, what, _ = by_place.iloc[int(by_place["shared_ns"].argmax())]
    if (loop := leader(job)) and loop.computing_ns and loop.place == place:
        return []  # The fault is the number of calls, which is `host_bound`.
    rows = rows[(rows["place"] == place) & (rows["what"] == what)]
    by_rank_ns = per_step(job, rows, ["rank"], ["shared_ns"]).set_index("rank")["shared_ns"]
    by_operator_ns = per_step(job, rows, ["operator"], ["shared_ns"]).set_index("operator")["shared_ns"]
    time_ns, sites = by_rank_ns.mean(), costliest_lines(job, rows, "shared_ns")
    operator = quoted(str(by_operator_ns.idxmax()))
    is_alone = by_operator_ns.max() >= _NEARLY_ALL * by_operator_ns.sum()
    subject = f"{operator} takes" if is_alone else f"{operator} and other simple operators take"
    line = sites[0].site if sites else rows["line"].iloc[0]
    host_ns = python_ns_at(job, rows["line"]) if not what else 0
    return [
        Suspect(
            kind="slow_kernel",
            ranks=worst_first(by_rank_ns),
            title=f"{subject} {of_step(job, time_ns)} {at_site(line)}",
            evidence=sentences(
                "That is no matrix product, convolution or attention, and one place seldom spends so much on "
                "such work.",
                "" if what else "No gradient passes through it.",
                "The traces cannot tell how much of it is needed.",
            ),
            advice=_FOR_A_LINE,
            sites=sites,
            bound_ns=time_ns + host_ns,
            repair=partial(_without_their_share, by_operator_ns=by_operator_ns),
            beyond_repair_ns=host_ns,
            basis=Basis.BOUND,
            named_ns=time_ns,
            why_more="the Python around those operators goes too",
            symptoms=("host_bound",) if host_ns else (),
        )
    ]


def _without_their_share(replay: Replay, by_operator_ns: "pd.Series[float]") -> Edit:
    """Replay knows no lines, so it takes the place's share from all calls of each operator."""
    all_calls_ns = 1000 * kernels_by_rank(replay.job).groupby("operator")["per_step_us"].sum()
    kept = (1 - by_operator_ns / all_calls_ns.reindex(by_operator_ns.index).clip(lower=1)).clip(lower=0)
    computes = caused_by(replay, Cause.COMPUTE)
    edits = [
        replay.scaled(named(replay, re.compile(f"^{re.escape(str(operator))}$")) & computes, share)
        for operator, share in kept.dropna().items()
    ]
    return reduce(mul, edits, replay.scaled(computes, 1))


def _simple_work(job: Job) -> pd.DataFrame:
    """By step, `line` and `operator`, the time in simple operators that the baseline spends as well."""
    rows = kernel_lines(job)
    if not len(rows):
        return rows
    moves_data = [name for name in rows["name"].unique() if depends_on_data(name)]
    transfers = [name for name in rows["name"].unique() if is_copy(name)]  # those are `exposed_copies`
    operators = [
        name for name in rows["operator"].unique() if is_aten_operator(name) and not is_costly_layer(name)
    ]
    rows = with_places(job, rows)
    is_simple = rows["kernel_class"].isin(_SIMPLE_CLASSES) | rows["name"].isin(moves_data) | rows["side_work"]
    rows = rows[is_simple & rows["operator"].isin(operators) & ~rows["name"].isin(transfers)]
    rows = beside_baseline(job, rows, by=["line", "operator"], values=["time_ns"])
    return with_places(job, rows).assign(
        rank=job_steps(job)["rank"].to_numpy()[rows["step_index"]],
        shared_ns=np.minimum(rows["time_ns"], rows["baseline_time_ns"]),
    )
