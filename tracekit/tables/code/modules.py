"""How much device time does each `nn.Module` take, forward and backward?"""

import pandas as pd

from tracekit.job.account.cells import cells, launched_work
from tracekit.job.job import Job
from tracekit.model.table import Table
from tracekit.model.terms import Cause, Mode
from tracekit.tables.details import averaged

MODULES = Table(
    "modules",
    "Modules, each with its children; communication aside. Means for one chosen rank and counted step.",
    {
        "module": "Its path in the model, with `*` for a number. Without samples: its class, numbered by the "
        "profiler in the order of first calls.",
        "parent": "The module that first called it.",
        "calls": "Forward calls per step, recomputation included. Samples do not tell them.",
        "host_us": "Host time in them, less time blocked.",
        "forward_us": "Device time that they launched.",
        "backward_us": "Device time of their backward, recomputation included.",
        "total_us": "Both together.",
        "self_us": "The part of that outside its children.",
    },
    "The traces hold no module calls. `tracekit collect` or `--stacks` records those not compiled.",
)


def modules(job: Job) -> pd.DataFrame:
    rows = cells(job)
    computing_ns = rows["work_ns"] * (rows["cause"] == Cause.COMPUTE) * (job.mode == Mode.CPU)
    rows = rows.assign(host_ns=(rows["host_ns"] + computing_ns) * ~rows["backward"])
    on_host = averaged(job, rows, ["module"], ["module_calls", "host_ns"]).set_index("module")
    on_device = averaged(job, launched_work(job), ["module"], ["forward_ns", "backward_ns", "work_ns"])
    own = on_host.join(on_device.set_index("module")).fillna(0).drop("", errors="ignore")
    if not len(own):
        return MODULES.frame()

    # Time goes to its module, and then to each of that module's ancestors in turn.
    parent = {"": ""}
    for file in job.files:
        parent = file.summary.cell_names.module_parents | parent
    levels = [own.assign(self_ns=own["work_ns"])]
    while len(level := levels[-1].rename(parent).drop("", errors="ignore")) and len(levels) < len(parent):
        levels.append(level.assign(self_ns=0.0, module_calls=0.0))
    totals = pd.concat(levels).groupby("module", sort=False).sum().reset_index()
    totals = totals.assign(
        parent=totals["module"].map(parent),
        calls=totals["module_calls"].where(totals["module_calls"] > 0),
        total_ns=totals["work_ns"],
    )
    return MODULES.frame(totals.sort_values(["total_ns", "host_ns"], ascending=False))
