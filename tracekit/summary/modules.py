"""The FSDP unit, or the DDP bucket, that each of one file's collectives serves."""

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import codes_of, group_sizes, per_name, position_in, starts_of_runs, strings
from tracekit.model.columns import Array
from tracekit.model.records.graphs import in_graph
from tracekit.model.terms import Owner, Phase
from tracekit.model.vocabulary.frameworks import fsdp_module, is_ddp_forward
from tracekit.model.vocabulary.spans import accumulates_gradient

_FSDP_KINDS = ("all_gather", "reduce_scatter", "all_reduce")  # the last one in HSDP


def modules_served(activity: Activity, rows: Array, kind: Array) -> tuple[Array, Array]:
    """For the given rows of work: the name of the module or bucket, or ''; and whether FSDP launched it."""
    calls, path = activity.calls, activity.work_path[rows]
    module = per_name(activity.names, calls.nearest_named(fsdp_module)[path], fsdp_module)
    by_fsdp = (calls.scope[path] == Owner.FSDP) | _sharded_in_graph(activity, rows, kind)
    unnamed = np.flatnonzero(by_fsdp & (module == ""))
    if len(unnamed):
        unnamed = unnamed[np.argsort(activity.work.launch[rows[unnamed]], kind="stable")]
        module[unnamed] = _unit_names(activity, rows[unnamed], kind[unnamed])

    if ((calls.scope == Owner.DDP) | calls.named(is_ddp_forward)).any():
        in_gradient_hook = calls.nearest_named(accumulates_gradient)[path] >= 0
        is_bucket = (kind == "all_reduce") & in_gradient_hook & (module == "")
        module[is_bucket] = _numbered("bucket", position_in(activity.work_step[rows][is_bucket]))
    return module, by_fsdp


def _sharded_in_graph(activity: Activity, rows: Array, kind: Array) -> Array:
    """FSDP's collectives in a CUDA graph, where no span marks them.

    FSDP gathers in forward, and reduces only in backward. Tensor parallelism reduces in forward as well, on
    a stream of its own.
    """
    work, phase = activity.work.take(rows), activity.work_phase[rows]
    replayed = in_graph(activity.calls, work) & np.isin(kind, _FSDP_KINDS)
    stream = codes_of(work.call, work.queue)
    reduces_in_forward = replayed & (kind != "all_gather") & (phase == Phase.FORWARD)
    candidates = replayed & ~np.isin(stream, stream[reduces_in_forward]) & (phase != Phase.OPTIMIZER)
    gathers = candidates & (kind == "all_gather") & (phase == Phase.FORWARD)
    reduces = candidates & (kind == "reduce_scatter")
    return np.asarray(candidates & (gathers.any() and reduces.any()))


def _unit_names(activity: Activity, rows: Array, kind: Array) -> Array:
    """Names for FSDP's collectives whose span names no module. `rows` are in order of launch.

    FSDP2 names every unit but the root. If the model itself is not wrapped, each unit is a root. FSDP1 and
    CUDA graphs name none. Several such units are numbered in the order in which forward runs them.
    """
    is_forward = activity.work_phase[rows] == Phase.FORWARD
    step = activity.work_step[rows]
    pass_number = np.cumsum(starts_of_runs(is_forward) | starts_of_runs(step))
    series = codes_of(pass_number, kind)
    # Each unit is gathered once in forward and reduced once in backward. Microbatches in a row repeat that.
    once_per_unit = (position_in(series) == 0) & (
        kind == np.where(is_forward, "all_gather", "reduce_scatter")
    )
    unit_count = int(np.argmax(np.bincount(group_sizes(series)[once_per_unit], minlength=1)))
    if unit_count <= 1:
        return strings(["(root)"] * len(rows))
    from_the_end = group_sizes(series) - 1 - position_in(series)
    return _numbered("unit", np.where(is_forward, position_in(series), from_the_end) % unit_count)


def _numbered(noun: str, number: Array) -> Array:
    return np.asarray(strings([f"{noun} {one}" for one in range(number.max(initial=0) + 1)])[number])
