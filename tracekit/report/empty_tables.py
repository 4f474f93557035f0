"""Why a table is empty in this run."""

from tracekit.loaded import TABLES, Loaded, has_traces, job_of
from tracekit.model.trace import PROFILER
from tracekit.report.waiting import why_no_waits

# What tracekit reads only from the PyTorch profiler or from `collect`, by the tables that need it.
_NOT_FROM_OTHER_TOOLS = {
    "allocations": ("memory", "memory_peaks", "memory_at_peak"),
    "Python stacks": ("source_lines", "modules"),
    "element types, without which FLOPs cannot be judged": ("flops",),
    "step log": ("step_history", "step_changes", "wall_time"),
}


def why_empty(run: Loaded, name: str) -> str:
    if not has_traces(run):
        return TABLES[name].needs
    if name in ("wait_matrix", "blame"):
        return why_no_waits(run) or TABLES[name].needs
    tool = job_of(run).files[0].summary.info.tool
    for lacking, names in _NOT_FROM_OTHER_TOOLS.items():
        if name in names and tool != PROFILER:
            return f"A recording of {tool} gives no {lacking}. Run the job under `tracekit collect` instead."
    return TABLES[name].needs
