"""What did the host spend its time on, and which of that left the device idle?"""

import pandas as pd

from tracekit.job.account.cells import cells
from tracekit.job.counted_steps import per_step
from tracekit.job.job import Job, once
from tracekit.model.arrays import is_among
from tracekit.model.frames import passing
from tracekit.model.sites import SiteKind
from tracekit.model.table import Table
from tracekit.model.terms import HOST_CAUSES, Owner

_TIMES = {
    "host_us": "Host time per counted step, less time blocked (and, in a CPU trace, less compute).",
    "exposed_us": "Time per counted step that the device stood idle meanwhile.",
}
_OWNER = f"One of {', '.join(f'`{owner}`' for owner in Owner.words())}."

DISPATCH = Table("dispatch", "Host time by owner.", {"rank": "The rank.", "owner": _OWNER, **_TIMES})
HOST_SITES = Table(
    "host_sites",
    "Host time by owner and by operator, or by place in the program outside operators.",
    {
        "rank": "The rank.",
        "owner": _OWNER,
        "site": "The outermost operator; else the annotation, the user's line, or the calls around it.",
        **_TIMES,
    },
)
OPERATOR_DISPATCH = Table(
    "operator_dispatch",
    "Host time of each operator that the program called, with all that it called in turn.",
    {
        "rank": "The rank.",
        "operator": "The outermost operator.",
        "calls": "Calls per counted step.",
        **_TIMES,
        "per_call_us": "Host time per call.",
    },
    "The traces hold no operators: profile with CPU activity.",
)


@once
def host_rows(job: Job) -> pd.DataFrame:
    """The cells of host time. `exposed_ns` left the device idle, and `operator` tells if `site` is one."""
    rows = cells(job)
    on_host = is_among(rows["cause"].to_numpy(), HOST_CAUSES)
    rows = rows.assign(exposed_ns=rows["time_ns"] * on_host)[on_host | (rows["calls"] > 0)]
    return rows.assign(operator=passing(rows["site"], lambda site: site.kind == SiteKind.OPERATOR))


def _spelled(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.sort_values(["rank", "exposed_ns", "host_ns"], ascending=[True, False, False])
    return rows.assign(owner=Owner.spell(rows["owner"].to_numpy()))


@once
def dispatch(job: Job) -> pd.DataFrame:
    rows = per_step(job, host_rows(job), ["rank", "owner"], ["host_ns", "exposed_ns"])
    return DISPATCH.frame(_spelled(rows))


@once
def host_sites(job: Job) -> pd.DataFrame:
    rows = per_step(job, host_rows(job), ["rank", "owner", "site"], ["host_ns", "exposed_ns"])
    rows["site"] = rows["site"].map(str)
    return HOST_SITES.frame(_spelled(rows[rows["host_ns"] + rows["exposed_ns"] > 0]))


def operator_dispatch(job: Job) -> pd.DataFrame:
    rows = host_rows(job)
    rows = per_step(job, rows[rows["operator"]], ["rank", "site"], ["calls", "host_ns", "exposed_ns"])
    rows = rows[rows["calls"] > 0]
    rows = rows.assign(operator=rows["site"].map(str), per_call_ns=rows["host_ns"] / rows["calls"])
    return OPERATOR_DISPATCH.frame(rows.sort_values(["rank", "host_ns"], ascending=[True, False]))
