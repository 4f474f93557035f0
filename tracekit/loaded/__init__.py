"""A job with its tables and findings. Other layers reach inside it only through these functions."""

from tracekit.loaded.findings import hotspots_of, step_findings_of
from tracekit.loaded.lines import line_costs_of
from tracekit.loaded.selection import (
    PathLike,
    activity_of,
    cached,
    difference_of,
    each_of,
    hang_of,
    has_traces,
    job_of,
    path_of,
    snapshots_beside_of,
    snapshots_of,
    wall_time_of,
    watched_of,
    with_fresh_log,
    without_hang,
)
from tracekit.loaded.tables import TABLES, Loaded, table_named, whole_critical_path

__all__ = [
    "TABLES",
    "Loaded",
    "PathLike",
    "activity_of",
    "cached",
    "difference_of",
    "each_of",
    "hang_of",
    "has_traces",
    "hotspots_of",
    "job_of",
    "line_costs_of",
    "path_of",
    "snapshots_beside_of",
    "snapshots_of",
    "step_findings_of",
    "table_named",
    "wall_time_of",
    "watched_of",
    "whole_critical_path",
    "with_fresh_log",
    "without_hang",
]
