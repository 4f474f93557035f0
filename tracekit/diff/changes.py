"""Two breakdowns side by side, as tables. All times are means for one rank and counted step."""

import numpy as np
import pandas as pd

from tracekit.diff.breakdown import Breakdown, Part
from tracekit.diff.counts import COUNTS
from tracekit.diff.memory import MEMORY_CATEGORIES, MEMORY_LINES, memory_changes
from tracekit.job.scatter import noise
from tracekit.model.table import Table

# Among hundreds of parts some pass any test by chance, and clocks drift by this much between runs.
_LEAST_OF_STEP = 0.001
_LEAST_OF_ITSELF = 0.005
CLEAR = ("grew", "shrank", "appeared", "vanished")
MOVED = (*CLEAR, "untested")

_CHANGE = {
    "before_us": "The mean time per step in the earlier run.",
    "after_us": "The mean time per step in the later run.",
    "change_us": "The change (after minus before).",
    "noise_us": "The change that step-to-step scatter explains, at 95%; empty with one step on each side.",
    "status": "`grew`, `shrank`, `appeared` or `vanished`; `noise` if within `noise_us`; "
    "`untested` if that is empty; `same` if under 0.1% of the step or 0.5% of its own time.",
}
_CALLS = {
    "before_calls": "Calls per step in the earlier run.",
    "after_calls": "Calls per step in the later run.",
}

STEP = Table(
    "step",
    "The mean step, and all its exposed communication.",
    {"name": "`step` or `exposed_comm`.", **_CHANGE},
)
CAUSES = Table(
    "causes", "The ledger. Its changes add up to the step's.", {"cause": "The ledger's cause.", **_CHANGE}
)
PHASES = Table(
    "phases",
    "The phases. Their changes add up to the step's.",
    {"phase": "The phase.", **_CHANGE, "mostly": "The cause that moved most in that direction."},
)
CLASSES = Table(
    "classes",
    "Compute and copies by kernel class, which compares even where two GPUs share no kernel.",
    {"class": "The class.", **_CHANGE, **_CALLS},
)
KERNELS = Table(
    "kernels",
    "Kernels and copies, without communication; in a CPU trace, operators' self time.",
    {"kernel": "Its short name, without the compiler's serial number.", **_CHANGE, **_CALLS},
)
OPERATORS = Table(
    "operators",
    "The same time by the operator that launched it. The calls are those of its kernels.",
    {"operator": "The operator.", **_CHANGE, **_CALLS},
)
COLLECTIVES = Table(
    "collectives",
    "Exposed time of collectives. Time in which several run at once counts for only one of them.",
    {
        "collective": "Its kind, and its mesh dimension where recorded.",
        "phase": "The phase that launched it.",
        **_CHANGE,
        **_CALLS,
        "before_total_us": "Its time before, hidden or not.",
        "after_total_us": "Its time after, hidden or not.",
    },
)
HOST = Table(
    "host",
    "The time for which the device waited for the host, by where the host was.",
    {"site": "The operator or the place in the program.", **_CHANGE},
)
OWNERS = Table("owners", "The same time by owner.", {"owner": "As in the `dispatch` table.", **_CHANGE})
COUNT_CHANGES = Table(
    "counts",
    "The work per step, which a busy machine does not disturb. A count that a run lacks is absent.",
    {
        "name": "`flops`, `collective_bytes`, `launches` (in a CPU trace, operator calls) or `syncs`.",
        "before": "The mean per rank and step in the earlier run.",
        "after": "The same in the later run.",
        "change": "The change (after minus before).",
        "status": "`grew`, `shrank` or `same`.",
    },
)
FINDINGS = Table(
    "findings",
    "The findings of both runs.",
    {
        "status": "`appeared`, `vanished` or `stayed`.",
        "kind": "The finding's kind.",
        "title": "Its title; the later one, if it stayed.",
    },
)
_BY_KIND = {
    "step": STEP,
    "cause": CAUSES,
    "phase": PHASES,
    "class": CLASSES,
    "kernel": KERNELS,
    "operator": OPERATORS,
    "collective": COLLECTIVES,
    "host": HOST,
    "owner": OWNERS,
}
TABLES = {
    table.name: table
    for table in (*_BY_KIND.values(), COUNT_CHANGES, FINDINGS, MEMORY_CATEGORIES, MEMORY_LINES)
}


def _frame(side: Breakdown) -> pd.DataFrame:
    columns = {name: [getattr(part, name) for part in side.parts] for name in Part.__struct_fields__}
    return pd.DataFrame(columns).set_index(["kind", "name", "detail"])


def _side_by_side(before: Breakdown, after: Breakdown) -> pd.DataFrame:
    rows = pd.concat([_frame(before).add_prefix("before_"), _frame(after).add_prefix("after_")], axis=1)
    new = rows["before_mean_us"].isna().to_numpy()
    gone = rows["after_mean_us"].isna().to_numpy()
    rows = rows.fillna(0).rename(columns={"before_mean_us": "before_us", "after_mean_us": "after_us"})
    rows["change_us"] = rows["after_us"] - rows["before_us"]
    rows["noise_us"] = noise(
        before=rows["before_deviation_us"].to_numpy(),
        before_steps=before.steps,
        after=rows["after_deviation_us"].to_numpy(),
        after_steps=after.steps,
    )
    rows = rows.reset_index()
    step = rows["before_us"][(rows["kind"] == "step") & (rows["name"] == "step")].iloc[0]
    size = rows["change_us"].abs()
    # Whether a kernel runs at all is no matter of scatter. Whether the host is late in some place is.
    counted = (rows["before_calls"] + rows["after_calls"] > 0).to_numpy()
    tests = {
        "appeared": new & counted,
        "vanished": gone & counted,
        "same": size <= np.maximum(_LEAST_OF_STEP * step, _LEAST_OF_ITSELF * rows["before_us"]),
        "untested": rows["noise_us"].isna(),
        "noise": size <= rows["noise_us"],
        "grew": rows["change_us"] > 0,
    }
    rows["status"] = np.select(list(tests.values()), list(tests), "shrank")
    return rows


def changes(before: Breakdown, after: Breakdown) -> dict[str, pd.DataFrame]:
    """Every table of `TABLES`, by name; the largest change first."""
    rows = _side_by_side(before, after)
    size = rows["change_us"].abs().where(rows["kind"] != "step", 0)  # the step's own rows keep their order
    rows = rows.iloc[np.argsort(-size.to_numpy(), kind="stable")]
    tables = {}
    for kind, table in _BY_KIND.items():
        own = rows[rows["kind"] == kind]
        if kind == "phase":
            own = own.assign(mostly=_main_causes(own, rows[rows["kind"] == "phase_cause"]))
        if kind == "collective":
            totals = rows[rows["kind"] == "collective_total"].set_index(["name", "detail"])
            totals = totals[["before_us", "after_us"]].set_axis(["before_total_us", "after_total_us"], axis=1)
            own = own.join(totals, on=["name", "detail"])
        labels = [name for name in list(table.columns)[:2] if name not in _CHANGE]
        tables[table.name] = table.frame(
            own.rename(columns=dict(zip(("name", "detail"), labels, strict=False)))
        )
    tables |= memory_changes(before.peak_memory, after.peak_memory)
    return tables | {COUNT_CHANGES.name: _counts(before, after), FINDINGS.name: _findings(before, after)}


def _counts(before: Breakdown, after: Breakdown) -> pd.DataFrame:
    names = [name for name in COUNTS if name in before.counts and name in after.counts]
    rows = pd.DataFrame({"name": names})
    rows["before"] = np.array([before.counts[name] for name in names], float)
    rows["after"] = np.array([after.counts[name] for name in names], float)
    rows["change"] = rows["after"] - rows["before"]
    rows["status"] = np.select([rows["change"] > 0, rows["change"] < 0], ["grew", "shrank"], "same")
    return COUNT_CHANGES.frame(rows)


def _main_causes(phases: pd.DataFrame, cells: pd.DataFrame) -> list[str]:
    """For each phase, the cause that moved most in the same direction; '' if the phase did not move."""
    found = []
    for name, change, status in zip(phases["name"], phases["change_us"], phases["status"], strict=True):
        own = cells[cells["name"] == name]
        moved = status != "same" and len(own)
        found.append(own["detail"].iloc[int((own["change_us"] * change).argmax())] if moved else "")
    return found


def _findings(before: Breakdown, after: Breakdown) -> pd.DataFrame:
    old, new = ({(one.kind, one.cause) for one in side.findings} for side in (before, after))
    rows = [("stayed" if (one.kind, one.cause) in old else "appeared", one) for one in after.findings]
    rows += [("vanished", one) for one in before.findings if (one.kind, one.cause) not in new]
    return FINDINGS.frame([{"status": status, "kind": one.kind, "title": one.title} for status, one in rows])
