"""Files that another run has left among the ranks of a window.

They can state the same world size and steps, but they were recorded at another time. A host whose clock is
wrong looks the same, so the time alone proves it only between files of one host.
"""

from collections.abc import Sequence

import numpy as np

from tracekit.job.job import File
from tracekit.model.trace import TraceWarning
from tracekit.text import duration, printable, rank_list

Files = list[File]

_RESTART_NS = 10**9  # No job restarts within a second.
# Slurm's and Kerberos's credentials fail between hosts whose clocks differ by more, so that is rare.
_LIKELY_SKEW_NS = 300 * 10**9
# Ranks that synchronise have steps of one length. The median of three is safe from the profiler's start.
_SAME_STEP_SHARE, _FEWEST_STEPS = 0.05, 3
_SIGNS_NEEDED = 2
_FILES_NAMED = 3


def without_leftovers(window: Sequence[File]) -> tuple[Files, list[TraceWarning]]:
    """The files of the run that has the most ranks in this window; of two such runs, the newer."""
    # A cut can take with it the part of the header that dates a file.
    dated = [file for file in window if all(one.code != "truncated" for one in file.summary.info.warnings)]
    groups = sorted(_recorded_together(dated), key=lambda files: (len(files), _start(files)), reverse=True)
    kept_hosts: set[str] = set()
    left_out: set[int] = set()
    warnings = []
    for files in groups:
        if files is not groups[0] and (reason := _why_another_run(files, groups[0], kept_hosts)):
            left_out |= {file.rank for file in files}
            warnings.append(_warning(files, groups[0], reason))
        else:
            kept_hosts |= _hosts(files)
    return [file for file in window if file.rank not in left_out], warnings[:_FILES_NAMED]


def _recorded_together(files: Files) -> list[Files]:
    groups: list[Files] = []
    end_ns = 0
    for file in sorted(files, key=lambda file: file.summary.info.origin_ns):
        info = file.summary.info
        if not groups or info.origin_ns > end_ns + _RESTART_NS:
            groups.append([])
        groups[-1].append(file)
        end_ns = max(end_ns, info.origin_ns + info.length_ns)
    return groups


def _why_another_run(files: Files, run: Files, hosts_of_run: set[str]) -> str:
    """Empty if a wrong clock may be all that parts `files` from `run`."""
    if _run_ids(files) & _run_ids(run):
        return ""
    if _hosts(files) & hosts_of_run:
        return "on the same host"
    own_ns, step_ns = _step_ns(files), _step_ns(run)
    steps_differ = bool(own_ns and step_ns) and abs(own_ns - step_ns) > _SAME_STEP_SHARE * step_ns
    signs = {
        f"with steps of {duration(own_ns / 1000)} against {duration(step_ns / 1000)}": steps_differ,
        "under another run id": bool(_run_ids(files) and _run_ids(run)),
        "with no host name to suggest a wrong clock": not (_hosts(files) and _hosts(run)),
    }
    seen = [sign for sign, holds in signs.items() if holds]
    is_far_apart = abs(_start(files) - _start(run)) > _LIKELY_SKEW_NS
    return seen[0] if len(seen) + is_far_apart >= _SIGNS_NEEDED else ""


def _start(files: Files) -> int:
    return files[0].summary.info.origin_ns


def _hosts(files: Files) -> set[str]:
    return {file.summary.info.host for file in files} - {""}


def _run_ids(files: Files) -> set[str]:
    return {str(file.summary.info.collector.get("run_id", "")) for file in files} - {""}


def _step_ns(files: Files) -> float:
    """The median step; 0 if there are too few to tell."""
    steps = [file.summary.steps for file in files]
    lengths = [(own.end - own.start)[~own.empty & ~own.partial] for own in steps]
    medians = [np.median(own) for own in lengths if len(own) >= _FEWEST_STEPS]
    return float(np.median(medians)) if medians else 0.0


def _warning(files: Files, run: Files, reason: str) -> TraceWarning:
    paths = [file.summary.info.path for file in files]
    more = f" and {len(paths) - _FILES_NAMED:,} more" if len(paths) > _FILES_NAMED else ""
    later_ns = _start(files) - _start(run)
    when = f"{_long_duration(abs(later_ns) / 1e9)} {'after' if later_ns > 0 else 'before'}"
    message = (
        f"Left out {', '.join(paths[:_FILES_NAMED])}{more}, as from another run: recorded {when} "
        f"{rank_list(file.rank for file in run)}, {reason}. The traces neither blame nor clear "
        f"{rank_list(file.rank for file in files)}. Give each run its own folder."
    )
    return TraceWarning("several_runs", printable(message))


def _long_duration(seconds: float) -> str:
    for unit, unit_seconds in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    return f"{seconds:.0f} s"
