"""What each place in the user's code costs, and whether it is part of training or runs beside it.

A line *trains* if it runs matrix products, has a backward pass, or calls autograd, the optimizer or a
parallel wrapper. Any other line does *side work*: it prepares data, logs, or keeps books. A *place* is a
line, or a whole function if that does only side work.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from tracekit.job.account.dispatch import host_rows
from tracekit.job.account.user_lines import kernel_lines
from tracekit.job.counted_steps import per_step
from tracekit.job.job import Job, once
from tracekit.model.arrays import group
from tracekit.model.sites import NO_SITE
from tracekit.model.terms import Owner
from tracekit.summary.flop_counts import FAMILIES

_TRAINING_OWNERS = (Owner.AUTOGRAD, Owner.OPTIMIZER, Owner.FSDP, Owner.DDP, Owner.COMPILE)
_STRAY_SHARE = 0.1  # of a line's time; sampling can give a line a little of its neighbour's work
_COLUMNS = ["time_ns", "training_ns"]


@once
def line_places(job: Job) -> pd.DataFrame:
    """Indexed by line: its `place` (a Site), and whether it does `side_work`."""
    host, kernels = host_rows(job), kernel_lines(job)
    host = host[host["line"] != NO_SITE]
    kernel_trains = kernels["trains"] | kernels["kernel_class"].isin(FAMILIES)
    parts = [
        host.assign(
            time_ns=host["host_ns"], training_ns=host["host_ns"] * host["owner"].isin(_TRAINING_OWNERS)
        ),
        kernels.assign(training_ns=kernels["time_ns"] * kernel_trains),
    ]
    rows = pd.concat([part[["step_index", "line", *_COLUMNS]] for part in parts])
    lines = per_step(job, rows, ["line"], _COLUMNS).set_index("line")
    side_work = lines["training_ns"] <= _STRAY_SHARE * lines["time_ns"]

    functions = pd.Series([replace(line, line=0) for line in lines.index], lines.index, dtype=object)
    only_side_work = side_work.groupby(functions, sort=False).transform("all")
    place = np.where(only_side_work, functions, lines.index)
    return pd.DataFrame({"place": place, "side_work": side_work}, lines.index)


def with_places(job: Job, rows: pd.DataFrame) -> pd.DataFrame:
    """Those of the rows whose `line` is known, with the columns of `line_places`."""
    places = line_places(job)
    lines = rows["line"].to_numpy()
    codes, first = group(lines)
    position = places.index.get_indexer(pd.Index(lines[first]))[codes]
    known = position >= 0
    return rows[known].assign(**{name: places[name].to_numpy()[position[known]] for name in places.columns})
