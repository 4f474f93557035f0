"""Runs HTA, with its defaults, in a process of its own: `child.py JOB`. It imports nothing of tracekit's.

JOB is a JSON list of [trace, answer] paths. Each answer is written once its trace is done.
"""

import json
import logging
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

_DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset")


def _temporal(analysis: Any) -> dict[str, float]:
    row = analysis.get_temporal_breakdown(visualize=False).iloc[0]
    names = {"span": "kernel", "compute": "compute", "non_compute": "non_compute", "idle": "idle"}
    return {ours: float(row[f"{theirs}_time(us)"]) for ours, theirs in names.items()}


def _overlap(analysis: Any) -> dict[str, float]:
    return {"overlap": float(analysis.get_comm_comp_overlap(visualize=False).iloc[0, 1]) / 100}


def _kernels(analysis: Any) -> dict[str, float]:
    _, rows = analysis.get_gpu_kernel_breakdown(
        visualize=False, duration_ratio=1.0, num_kernels=10**6, include_memory_kernels=True
    )
    by_type, by_name = (rows.groupby(key)["sum (us)"].sum() for key in ("kernel_type", "name"))
    return {
        **{
            f"type {name}": float(by_type.get(name, 0)) for name in ("COMPUTATION", "COMMUNICATION", "MEMORY")
        },
        **{f"kernel {name}": float(time) for name, time in by_name.items()},
    }


def _idle(analysis: Any) -> dict[str, float]:
    rows, _ = analysis.get_idle_time_breakdown(ranks=[0], visualize=False)
    found = {}
    for stream, own in rows.groupby("stream"):
        found[f"stream {int(stream)}"] = float(own["idle_time"].sum())
        found[f"host_wait {int(stream)}"] = float(own["idle_time"][own["idle_category"] == "host_wait"].sum())
    return found


_ANALYSES: dict[str, Callable[[Any], dict[str, float]]] = {
    "get_temporal_breakdown": _temporal,
    "get_comm_comp_overlap": _overlap,
    "get_gpu_kernel_breakdown": _kernels,
    "get_idle_time_breakdown": _idle,
}


def _conventions(analysis: Any) -> dict[str, Any]:
    """What HTA kept and how it sorted it, in microseconds on the file's clock."""
    from hta.utils.utils import get_kernel_type

    events = analysis.t.get_trace(0)
    symbols = analysis.t.symbol_table.get_sym_table()
    zero = analysis.t.min_ts
    on_stream = events[events["stream"] != -1]
    work = [index for index, name in enumerate(symbols) if str(name).lower() in _DEVICE_WORK]
    extra = on_stream[~on_stream["cat"].isin(work)]
    launches = events["ts"][(events["stream"] == -1) & (events["correlation"] >= 0)]
    types = {name: get_kernel_type(name) for name in symbols if isinstance(name, str)}
    return {
        "base_ns": int(analysis.t.meta_data[0].get("baseTimeNanoseconds") or 0),
        "cuts_last_step": sum("ProfilerStep" in name for name in types) > 1,
        "last_launch_us": int(launches.max()) + int(zero) if len(launches) else None,
        "types": {name: kind for name, kind in types.items() if kind != "COMPUTATION"},
        "extra": [
            [symbols[category], symbols[name], int(start) + int(zero), int(length)]
            for category, name, start, length in zip(
                extra["cat"], extra["name"], extra["ts"], extra["dur"], strict=True
            )
        ],
    }


def _crash(doing: str, error: Exception) -> str:
    inside = [
        frame for frame in traceback.extract_tb(error.__traceback__) if "hta" in Path(frame.filename).parts
    ]
    where = f" ({Path(inside[-1].filename).name}, line {inside[-1].lineno})" if inside else ""
    return f"{doing}: {type(error).__name__}: {str(error)[:200]}{where}"


def _answer(path: str) -> dict[str, Any]:
    answer: dict[str, Any] = {"figures": {}, "crashes": []}
    try:
        from hta.trace_analysis import TraceAnalysis

        logging.disable(logging.CRITICAL)
        analysis = TraceAnalysis({0: path}, str(Path(path).parent))
        answer["events"] = len(analysis.t.get_trace(0))
    except Exception as error:
        return answer | {"crashes": [_crash("loading", error)]}
    try:
        answer["conventions"] = _conventions(analysis)
    except Exception as error:
        return answer | {"crashes": [_crash("its tables are not as tracekit expects", error)]}
    for name, function in _ANALYSES.items():
        try:
            answer["figures"] |= function(analysis)
        except Exception as error:
            answer["crashes"].append(_crash(name, error))
    return answer


if __name__ == "__main__":
    for trace, result in json.loads(Path(sys.argv[1]).read_text()):
        unfinished = Path(result + ".part")
        unfinished.write_text(json.dumps(_answer(trace)))
        unfinished.rename(result)
