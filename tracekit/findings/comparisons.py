"""What a cell is held against. Each comparison returns the part of the cells that exceeds what is usual."""

from typing import Any

import numpy as np
import pandas as pd

from tracekit.findings.claims import caused_by, mean_time_ns, part_of
from tracekit.findings.spots import whole_account
from tracekit.job.counted_steps import job_steps, mean_step_ns, spoiled_steps, weights
from tracekit.job.job import Job, once
from tracekit.job.peers.peers import baseline_steps
from tracekit.job.peers.side_by_side import baseline_rows
from tracekit.model.arrays import codes_of, group, is_among, marked, pick
from tracekit.model.columns import Array
from tracekit.model.frames import key_codes, passing
from tracekit.model.terms import HOST_CAUSES, Cause, Owner, Phase
from tracekit.model.vocabulary.host_time import is_aten_operator
from tracekit.model.vocabulary.spans import depends_on_data, is_costly_layer
from tracekit.summary.flop_counts import FAMILIES

# The ordinary cost of running operators one by one. Each of the other owners has a setting of its own.
GENERAL_OWNERS = (Owner.PYTHON, Owner.OPERATOR, Owner.AUTOGRAD, Owner.SYNC_REFILL)
_OWN_WORK = (Cause.COMPUTE, Cause.MEMORY, *HOST_CAUSES)
_SIMPLE_CLASSES = ("elementwise", "copy", "reduction")
# Shapes alone make one product or batch a few times slower than another, so only more than this stands out.
_TIMES_EXPECTED = 5
_ORDINARY_TRANSFERS = 0.25  # of the step; the healthy jobs of benchmarks/mistakes.py expose up to 20%
_GOOD_RATE_QUANTILE = 0.75  # of the time in which the device computes; the very best rates come from caches


def over_peers(job: Job, cells: pd.DataFrame, steps: Array) -> pd.DataFrame:
    """In the given step indices, a rank's own work beyond that of its baseline peer at the same place."""
    baseline = baseline_steps(job)
    chosen = marked(steps, len(baseline))
    compared = chosen | marked(baseline[steps], len(baseline))
    cells = caused_by(cells[compared[cells["step_index"]]], *_OWN_WORK, Cause.DEVICE_GAP)
    step = cells["step_index"].to_numpy()
    same = codes_of(*(key_codes(cells[key].array) for key in ("cause", "line", "operator", "kernel")))
    row, first = group(step, same)
    # A device can idle long after its host was held up, so the larger of the two excesses counts.
    shares = []
    for amount in ("time_ns", "host_ns"):
        own_ns = np.bincount(row, cells[amount], len(first))
        peer_ns = pick(own_ns, baseline_rows(step[first], same[first], baseline), 0)
        shares.append((own_ns - peer_ns) / np.maximum(own_ns, 1))
    return part_of(cells, np.maximum(*shares)[row] * chosen[step])


def over_other_steps(job: Job, cells: pd.DataFrame) -> pd.DataFrame:
    """A line's time beyond that in the rank's usual step, or in the windows before the job slowed down."""
    steps = job_steps(job)
    in_quick_window = ~steps["window"].isin(job.counted_windows) & ~spoiled_steps(job) & ~steps["partial"]
    is_usual = (in_quick_window if job.counts_slow_windows else steps["counted"]).to_numpy()
    cells = caused_by(cells, *_OWN_WORK)
    # Where gradients accumulate, only some steps rightly update the weights.
    cells = cells[cells["phase"] != Phase.OPTIMIZER]
    if not len(cells):
        return cells
    step, place = cells["step_index"].to_numpy(), cells["place"].to_numpy()
    rank, key = cells["rank"].to_numpy(), steps["key"].to_numpy()[step]

    def own_and_usual_ns(code: Array) -> tuple[Array, Array]:
        table = cells["time_ns"].groupby([code, key]).sum().unstack(fill_value=0)
        usual = table.reindex(columns=np.unique(steps["key"][is_usual]), fill_value=0)
        own_ns = cells["time_ns"].groupby([code, step]).transform("sum")
        return own_ns.to_numpy(), usual.quantile(0.5, axis=1, interpolation="lower").to_numpy()[code]

    share = _share_beyond(*own_and_usual_ns(codes_of(rank, place))) * (place > 0)
    # Samples can give the same work another line in another step, so the whole step must be longer too.
    step_ns, usual_step_ns = own_and_usual_ns(codes_of(rank))
    found_ns = np.bincount(step, share * cells["time_ns"])[step]
    return part_of(cells, share * np.minimum((step_ns - usual_step_ns) / np.maximum(found_ns, 1), 1))


def over_cost(job: Job, cells: pd.DataFrame) -> pd.DataFrame:
    """The time that training does not need, or that takes far longer than its FLOPs and bytes should.

    Training needs a model's layers, the dispatch of their operators, and some transfers. It does not need
    side work, stalls in Python, or waits for data. Simple operators move as many bytes as their
    line gives them, so their size excuses nothing.
    """
    cells = caused_by(cells, *_OWN_WORK, Cause.COMM_TRANSFER)
    cause = cells["cause"].to_numpy()
    is_sized = (cells["flops"] > 0) | (_is_plain(cells) & (cells["bytes"] > 0))
    too_slow: Array = is_sized.to_numpy() * _share_beyond(
        cells["work_ns"].to_numpy(), expected_ns(job, cells)
    )

    is_dispatch = is_among(cells["owner"].to_numpy(), GENERAL_OWNERS) & (cause == Cause.HOST_DISPATCH)
    is_side_work = cells["side_work"] & ((cause != Cause.COMPUTE) | ~_is_layer(cells))
    is_transfer = cause == Cause.COMM_TRANSFER
    transfers_stand_out = mean_time_ns(job, cells[is_transfer]) > _ORDINARY_TRANSFERS * mean_step_ns(job)
    conditions = [is_side_work, is_dispatch, is_transfer, cause != Cause.COMPUTE, is_simple(cells)]
    shares: list[Any] = [1, stalled_share(cells), transfers_stand_out, 1, 1]
    return part_of(cells, np.select(conditions, shares, too_slow))


def _is_layer(cells: pd.DataFrame) -> Array:
    """Whether a cell is one of a model's usual layers, on which a healthy job can spend most of its step."""
    return passing(cells["operator"], is_costly_layer) | passing(cells["kernel_class"], FAMILIES.__contains__)


def _is_plain(cells: pd.DataFrame) -> Array:
    """Whether a cell's operator is one of torch's own and no layer, so that its bytes tell its cost."""
    return np.asarray(passing(cells["operator"], is_aten_operator) & ~_is_layer(cells))


def is_simple(cells: pd.DataFrame) -> Array:
    """Whether a cell is elementwise work, a copy or a reduction at a known line, or indexes or sorts."""
    at_a_line = passing(cells["kernel_class"], _SIMPLE_CLASSES.__contains__) & (cells["place"] > 0)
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
    rates = {}
    for amount in ("flops", "bytes"):
        sized = work[work[amount] > 0]
        rate = (sized[amount] / sized["work_ns"]).to_numpy()
        order = np.argsort(rate)
        elapsed_ns = np.cumsum(sized["work_ns"].to_numpy()[order])
        good = elapsed_ns >= _GOOD_RATE_QUANTILE * sized["work_ns"].sum()
        rates[amount] = float(rate[order][good].min(initial=np.inf))
    return rates


def stalled_share(cells: pd.DataFrame) -> Array:
    """For each cell, the share of its site's host time in Python that runs long without calling an operator.

    It holds for all cells of the site, since the device may idle for a stall in the following step.
    """
    site = codes_of(key_codes(cells["site"].array))
    stall_ns, host_ns = (np.bincount(site, cells[amount]) for amount in ("stall_ns", "host_ns"))
    return np.asarray((stall_ns / np.maximum(host_ns, 1))[site])


def _share_beyond(time_ns: Array, expected_ns: Array) -> Array:
    """The share of each time that exceeds the expected one; 0 unless it is far longer."""
    return np.where(time_ns > _TIMES_EXPECTED * expected_ns, 1 - expected_ns / np.maximum(time_ns, 1), 0)
