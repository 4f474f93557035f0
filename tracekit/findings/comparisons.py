"""What a cell is held against. Each comparison returns the part of the cells that exceeds what is usual."""

from typing import Any

import numpy as np
import pandas as pd

from tracekit.findings.claims import caused_by, mean_time_ns, part_of
from tracekit.findings.spots import whole_account
from tracekit.job.account.places import is_layer
from tracekit.job.comparison import excess_share, in_usual_step
from tracekit.job.counted_steps import job_steps, mean_step_ns, spoiled_steps, weights
from tracekit.job.job import Job, once
from tracekit.job.peers.peers import baseline_steps, busy_ns, share_over_peers
from tracekit.model.arrays import codes_of, is_among
from tracekit.model.columns import Array
from tracekit.model.frames import key_codes, passing
from tracekit.model.terms import HOST_CAUSES, Cause, Owner, Phase
from tracekit.model.vocabulary.host_time import is_aten_operator
from tracekit.model.vocabulary.spans import depends_on_data

# The ordinary cost of running operators one by one. Each of the other owners has a setting of its own.
GENERAL_OWNERS = (Owner.PYTHON, Owner.OPERATOR, Owner.AUTOGRAD, Owner.SYNC_REFILL)
_OWN_WORK = (Cause.COMPUTE, Cause.MEMORY, *HOST_CAUSES)
_SIMPLE_CLASSES = ("elementwise", "copy", "reduction")
# Shapes alone make one product or batch a few times slower than another, so only more than this stands out.
_TIMES_EXPECTED = 5
_ORDINARY_TRANSFERS = 0.25  # of the step; the healthy jobs of benchmarks/mistakes.py expose up to 20%
_GOOD_RATE_QUANTILE = 0.75  # of the time in which the device computes; the very best rates come from caches
_LEAST_WEIGHT = 0.02  # Operators with less of the time than this are too small to set a standard.


def over_peers(job: Job, cells: pd.DataFrame, steps: Array) -> pd.DataFrame:
    """In the given step indices, a rank's own work beyond that of its baseline peer at the same place."""
    # A device can idle long after its host was held up, so the larger of the two excesses counts.
    amounts = cells["time_ns"].to_numpy(), busy_ns(cells)
    return part_of(
        cells, np.maximum(*(share_over_peers(cells, ns, steps, baseline_steps(job)) for ns in amounts))
    )


def over_other_steps(job: Job, cells: pd.DataFrame) -> pd.DataFrame:
    """A line's time beyond that in the rank's usual step, or in the windows before the job slowed down."""
    steps = job_steps(job)
    in_quick_window = ~steps["window"].isin(job.counted_windows) & ~spoiled_steps(job) & ~steps["partial"]
    is_usual = (in_quick_window if job.counts_slow_windows else steps["counted"]).to_numpy()
    cells = caused_by(cells, *_OWN_WORK)
    # Where gradients accumulate, only some steps rightly update the weights.
    cells = cells[cells["phase"] != Phase.OPTIMIZER]
    step, place, ns = (cells[key].to_numpy() for key in ("step_index", "place", "time_ns"))
    # Samples can give the same work another line in another step, so the whole step must be longer too.
    levels, usual = [place, np.zeros_like(place)], in_usual_step(job, np.flatnonzero(is_usual))
    return part_of(cells, excess_share(step, ns, usual, levels, times=_TIMES_EXPECTED) * (place > 0))


def over_cost(job: Job, cells: pd.DataFrame) -> pd.DataFrame:
    """The time that training does not need, or that takes far longer than its FLOPs and bytes should.

    Training needs a model's layers, the dispatch of their operators, and some transfers. It does not need
    side work, stalls in Python, or waits for data. Simple operators move as many bytes as their
    line gives them, so their size excuses nothing.
    """
    cells = caused_by(cells, *_OWN_WORK, Cause.COMM_TRANSFER)
    cause = cells["cause"].to_numpy()
    is_sized = (cells["flops"] > 0) | (_is_plain(cells) & (cells["bytes"] > 0))
    work_ns, usual_ns = cells["work_ns"].to_numpy(), expected_ns(job, cells)
    too_slow = (is_sized & (work_ns > _TIMES_EXPECTED * usual_ns)) * (1 - usual_ns / np.maximum(work_ns, 1))
    is_dispatch = is_among(cells["owner"].to_numpy(), GENERAL_OWNERS) & (cause == Cause.HOST_DISPATCH)
    is_side_work = cells["side_work"] & ((cause != Cause.COMPUTE) | ~is_layer(cells))
    is_transfer = cause == Cause.COMM_TRANSFER
    transfers_stand_out = mean_time_ns(job, cells[is_transfer]) > _ORDINARY_TRANSFERS * mean_step_ns(job)
    conditions = [is_side_work, is_dispatch, is_transfer, cause != Cause.COMPUTE, is_simple(cells)]
    shares: list[Any] = [1, stalled_share(cells), transfers_stand_out, 1, 1]
    return part_of(cells, np.select(conditions, shares, too_slow))


def _is_plain(cells: pd.DataFrame) -> Array:
    """Whether a cell's operator is one of torch's own and no layer, so that its bytes tell its cost."""
    return np.asarray(passing(cells["operator"], is_aten_operator) & ~is_layer(cells))


def is_simple(cells: pd.DataFrame) -> Array:
    """Whether a cell is elementwise work, a copy or a reduction at a known line, or indexes or sorts.

    A line that calls a model stands for many lines of a library.
    """
    at_a_line = passing(cells["kernel_class"], _SIMPLE_CLASSES.__contains__) & ~cells["calls_model"]
    moves_data = passing(cells["operator"], depends_on_data) & (cells["phase"] != Phase.OPTIMIZER)
    return np.asarray(_is_plain(cells) & (at_a_line | moves_data))


def expected_ns(job: Job, cells: pd.DataFrame) -> Array:
    """What each cell's FLOPs or bytes, whichever takes longer, cost at a good rate of the same trace."""
    rates = good_rates(job)
    return np.maximum(*(cells[amount].to_numpy() / rates[amount] for amount in ("flops", "bytes")))


@once
def good_rates(job: Job) -> dict[str, float]:
    """The `flops` and `bytes` per nanosecond that the device reaches; infinite without shapes."""
    work = caused_by(whole_account(job), Cause.COMPUTE)
    work = work[(work["work_ns"] > 0) & (weights(job, work["step_index"]) > 0)]
    # A large product moves few bytes in its time, so the other operators may show a better rate.
    bytes_rate = max(_good_rate(work, "bytes"), _good_rate(work[work["flops"] == 0], "bytes"))
    return {"flops": _good_rate(work, "flops") or np.inf, "bytes": bytes_rate or np.inf}


def _good_rate(work: pd.DataFrame, amount: str) -> float:
    """A call that takes most of the time would set its own standard, so it weighs as much as the rest."""
    sized = work[work[amount] > 0]
    if not len(sized):
        return 0.0
    work_ns = sized["work_ns"].to_numpy()
    call = codes_of(*(key_codes(sized[key].array) for key in ("line", "operator")))
    call_ns = np.bincount(call, work_ns)[call]
    weight = work_ns * np.clip((work_ns.sum() - call_ns) / call_ns, _LEAST_WEIGHT, 1)
    rate = sized[amount].to_numpy() / work_ns
    order = np.argsort(rate)
    return float(rate[order][np.cumsum(weight[order]) >= _GOOD_RATE_QUANTILE * weight.sum()][0])


def stalled_share(cells: pd.DataFrame) -> Array:
    """For each cell, the share of its site's host time in Python that runs long without calling an operator.

    It holds for all cells of the site, since the device may idle for a stall in the following step.
    """
    site = codes_of(key_codes(cells["site"].array))
    stall_ns, host_ns = (np.bincount(site, cells[amount]) for amount in ("stall_ns", "host_ns"))
    return np.asarray((stall_ns / np.maximum(host_ns, 1))[site])
