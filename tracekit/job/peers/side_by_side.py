"""Each step beside the same step of one peer. `peers.py` chooses that peer, which is called the baseline.

`baseline` always holds, for each step index, the step index to compare it with.
"""

import numpy as np
import pandas as pd

from tracekit.job.comparison import on_peer
from tracekit.job.job import Job
from tracekit.job.recorded_cells import operator_runs
from tracekit.model.arrays import codes_of
from tracekit.model.columns import Array
from tracekit.model.frames import group_sums, key_codes


def sums_beside(rows: pd.DataFrame, by: list[str], values: list[str], baseline: Array) -> pd.DataFrame:
    """The sums of `values` by `step_index` and `by`, each with the baseline's sum as `baseline_<value>`.

    What the baseline does not do counts as 0 there. What only the baseline does gets no row.
    """
    in_a_step = np.flatnonzero(rows["step_index"].to_numpy() >= 0)
    sums = group_sums(rows, in_a_step, ["step_index", *by], values)
    step_index, code = np.asarray(sums["step_index"]), codes_of(*(key_codes(sums[name]) for name in by))
    sums |= {f"baseline_{name}": on_peer(baseline)(step_index, code, sums[name]) for name in values}
    return pd.DataFrame(sums, copy=False)


def operators_beside(job: Job, baseline: Array) -> pd.DataFrame:
    """Each operator's work in each step beside its baseline's, with the time that the differences explain."""
    work = operator_runs(job)
    rows = sums_beside(work, by=["name", "phase"], values=["calls", "size", "device_ns"], baseline=baseline)
    calls, baseline_calls = rows["calls"], rows["baseline_calls"]
    call_ns, baseline_call_ns = rows["device_ns"] / calls, rows["baseline_device_ns"] / baseline_calls
    rows["more_calls_ns"] = (calls - baseline_calls).clip(lower=0) * call_ns

    # NaN where either side has no shapes.
    size_ratio = (rows["size"] / calls) / (rows["baseline_size"] / baseline_calls)
    rows["size_ratio"] = size_ratio.where((rows["size"] > 0) & (rows["baseline_size"] > 0))
    expected_growth_ns = baseline_call_ns * (rows["size_ratio"] - 1)
    growth_ns = expected_growth_ns.clip(upper=call_ns - baseline_call_ns)
    rows["larger_inputs_ns"] = (growth_ns.clip(lower=0) * np.minimum(calls, baseline_calls)).fillna(0)
    return rows
