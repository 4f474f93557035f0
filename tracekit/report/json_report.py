"""The report as JSON. `KEYS` describes every key, and the reference page is made from it."""

from collections import defaultdict
from typing import Any

import msgspec
import pandas as pd

from tracekit import __version__
from tracekit.diff.breakdown import breakdown
from tracekit.loaded import Loaded, cached, has_traces, job_of, without_hang
from tracekit.model.terms import Cause, Owner
from tracekit.report import peak_text, whole_run
from tracekit.report.json_values import SCHEMA_VERSION, plain, records
from tracekit.report.throughput import NOTHING_GIVEN, Given, throughput
from tracekit.tables.comm.communication import collective_totals

KEYS = {
    "schema_version": "1. Later releases only add keys.",
    "tracekit_version": "The release that wrote the report.",
    "verdict": "The report's opening sentences.",
    "simulated": "Whether the traces say that they are simulated.",
    "mode": "What stands for the device: `gpu`, `cpu` (the training thread), "
    "or `blind` (device events are missing).",
    "layout": "The kinds of parallelism found, in words.",
    "world_size": "As the traces state it, or null.",
    "step_source": "What steps were told by: `ProfilerStep`, `optimizer steps`, a marker, "
    "`repeated calls` or `the whole trace`.",
    "typical_step_us": "The median over the ranks of their typical steps.",
    "throughput": "Over the mean counted step, null where unknown: `model_flops_utilisation` and "
    "`model_tflop_per_s` per rank, without recomputation (lower bounds if `covered_share` is under 1); "
    "`samples_per_s` and `tokens_per_s`, from the options; and `compute_bound`, whether compute takes 80%.",
    "ranks[]": "One entry per rank, with the columns of the `ranks` table and the keys below.",
    "ranks[].device_time": "The columns of the `device_time` table; null without device work.",
    "ranks[].steps[]": "Every step in order: `window`, `step`, `duration_us`, `flags`, `counted`, and "
    "`ledger_us` with all nine causes.",
    "ranks[].phases_us": "The mean counted step by phase.",
    "ranks[].streams[]": "The columns of the `streams` table.",
    "ranks[].dispatch": "The columns of the `host` table, with `by_owner_us` and `exposed_by_owner_us`: "
    "means a counted step, for all owners but the data loader.",
    "ranks[].launches[]": "The columns of the `launches` table.",
    "ranks[].collectives": "`matched`, `unmatched`, `wait_us` and `transfer_us`: totals over all that was "
    "launched inside the recording.",
    "findings[]": "The `findings` table.",
    "warnings[]": "The `warnings` table.",
    "kernels[]": "The `kernels` table.",
    "communication[]": "The `communication` table.",
    "pipeline[]": "The `pipeline` table.",
    "blame[]": "The `blame` table.",
    "memory_peaks[]": "The `memory_peaks` table of the inspected steps.",
    "recorded_steps_typical": "Whether the recorded steps ran at the job's usual speed; null without a step "
    "log, or with a very short one.",
    "step_history[]": "The `step_history` table. If it has over 50,000 rows, only those of the ranks that "
    "`step_changes` names, and of the first ranks.",
    "step_changes[]": "The `step_changes` table.",
    "wall_time[]": "The `wall_time` table.",
    "start_up[]": "The `start_up` table.",
    "cycle[]": "The `cycle` table.",
    "hang_ranks[]": "The `hang_ranks` table.",
    "hang_stacks[]": "The `hang_stacks` table.",
    "breakdown": "What `tracekit diff` reads: how the run was recorded, its findings, its `counts`, "
    "and `parts`, "
    "each a list of kind, name, detail, mean us per step, "
    "standard deviation over the steps, and calls per step.",
}
_TABLES = (
    "findings",
    "warnings",
    "step_changes",
    "wall_time",
    "start_up",
    "cycle",
    "hang_ranks",
    "hang_stacks",
)
_TRACE_TABLES = ("kernels", "communication", "pipeline", "blame")
_MOST_HISTORY_ROWS = 50_000  # about 15 MB of JSON


def _by_rank(frame: pd.DataFrame) -> dict[int, list[dict[str, Any]]]:
    rows = defaultdict(list)
    for row in records(frame):
        rows[row.pop("rank")].append(row)
    return rows


def report(run: Loaded, given: Given = NOTHING_GIVEN) -> dict[str, Any]:
    """Without traces, it lacks the keys that describe them."""
    return (
        cached(run, f"json {given}", lambda: _report(run, given)) if has_traces(run) else _report(run, given)
    )


def _report(run: Loaded, given: Given) -> dict[str, Any]:
    return {
        "schema_version": SCHEMA_VERSION,
        "tracekit_version": __version__,
        "verdict": whole_run.verdict(run),
        **{name: records(run.table(name)) for name in _TABLES},
        **(_on_traces(without_hang(run), given) if has_traces(run) else {}),
        "recorded_steps_typical": whole_run.recorded_steps_typical(run),
        "step_history": records(_history(run)),
    }


def _history(run: Loaded) -> pd.DataFrame:
    history = run.step_history()
    if len(history) <= _MOST_HISTORY_ROWS:
        return history
    blamed = [rank for ranks in run.step_changes()["ranks"] for rank in ranks]
    ranks = list(dict.fromkeys([*blamed, *history["rank"].unique().tolist()]))
    room = max(_MOST_HISTORY_ROWS // int(history["rank"].value_counts().max()), 1)
    return history[history["rank"].isin(ranks[:room])]


def _on_traces(run: Loaded, given: Given) -> dict[str, Any]:
    return {
        "simulated": job_of(run).simulated,
        "mode": job_of(run).mode.word,
        "layout": run.layout,
        "world_size": job_of(run).world_size,
        "step_source": job_of(run).step_source,
        "typical_step_us": plain(run.typical_step_us),
        "throughput": throughput(run, given),
        "ranks": _ranks(run),
        **{name: records(run.table(name)) for name in _TRACE_TABLES},
        "memory_peaks": records(peak_text.peak_rows(run)),
        "breakdown": msgspec.to_builtins(breakdown(run)),
    }


def _ranks(run: Loaded) -> list[dict[str, Any]]:
    names = ("device_time", "steps", "phases", "streams", "host", "dispatch", "launches")
    tables = {name: _by_rank(run.table(name)) for name in names}
    collectives = _by_rank(collective_totals(job_of(run)).rename_axis("rank").reset_index())
    ranks = records(run.ranks())
    for entry in ranks:
        own = {name: table[entry["rank"]] for name, table in tables.items()}
        for step in own["steps"]:
            step["ledger_us"] = {cause: step.pop(f"{cause}_us") for cause in Cause.words()}
        dispatch: dict[str, Any] = next(iter(own["host"]), {"host_us": 0, "exposed_us": 0})
        for key, column in (("by_owner_us", "host_us"), ("exposed_by_owner_us", "exposed_us")):
            found = {row["owner"]: row[column] for row in own["dispatch"]}
            dispatch[key] = {
                owner.word: found.get(owner.word, 0) for owner in Owner if owner != Owner.DATA_LOADER
            }
        entry |= {
            "device_time": next(iter(own["device_time"]), None),
            "steps": own["steps"],
            "phases_us": {row["phase"]: row["time_us"] for row in own["phases"]},
            "streams": own["streams"],
            "dispatch": dispatch,
            "launches": own["launches"],
            "collectives": collectives[entry["rank"]][0],
        }
    return ranks
