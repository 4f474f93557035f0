"""Settles which file is which rank and window of which run."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

from tracekit.model.trace import TraceInfo, TraceWarning
from tracekit.read.discover import natural_order
from tracekit.read.runs.bystanders import without_front_ends, without_merged_copies
from tracekit.read.runs.grouping import Files, by_job, by_run, by_window, group_by
from tracekit.read.runs.placement import Placed, place
from tracekit.text import plural, printable, rank_list

_NAMED = 3  # files or runs that one warning names


@dataclass
class Arrangement:
    windows: list[dict[int, TraceInfo]]  # rank -> file, earliest window first
    world_size: int | None  # as the files state it
    warnings: list[TraceWarning]  # about the set of files; each file's own stay in its `TraceInfo`


def arrange(infos: Sequence[TraceInfo]) -> Arrangement:
    """The newest run among the files. `infos` are not changed: a file's rank is its key in a window."""
    if not infos:
        return Arrangement([], None, [])
    files = place(sorted(infos, key=lambda info: natural_order(info.path)))
    files, merged_copies = without_merged_copies(files)
    files, front_ends = without_front_ends(files)
    _borrow_ranks(files)
    files, copies = _without_copies(files)
    files, nameless = _without_nameless(files)
    assumed = {id(file) for file in files if file.rank is None}
    runs = [run for job in by_job(files) for run in by_run(job)]
    *others, run = sorted(runs, key=_recency)
    windows = [_by_rank(window) for window in by_window(run)]
    world_size = max((file.info.world_size or 0 for file in run), default=0) or None

    warnings = []
    if others:
        warnings.append(_several_runs(run, others[::-1], files))
    if merged_copies:
        message = (
            f"Left out {_some(merged_copies)}, because a merged file and files of single ranks are never "
            "mixed. To read what was left out, give only its paths."
        )
        warnings.append(TraceWarning("duplicate_window", message))
    if front_ends:
        message = (
            f"Left out {_some(front_ends)}: with no rank and no GPU work, this is a front end or a launcher "
            "that ran beside the ranks. To read it, give only its path."
        )
        warnings.append(TraceWarning("not_a_rank", message))
    if copies:
        message = f"Left out {_some(copies)}, because another file holds the same window."
        warnings.append(TraceWarning("duplicate_window", message))
    if nameless:
        message = (
            f"Left out {_some(nameless)}, which ended before stating a rank. Put `rankN` in the file's name."
        )
        warnings.append(TraceWarning("unreadable_file", message))
    if id(run[0]) in assumed and any(file.rank for file in run):
        message = (
            "No file states its rank, so processes are numbered by host and pid. "
            "If each file holds one rank, put `rankN` in its name."
        )
        warnings.append(TraceWarning("assumed_ranks", message))
    warnings += _missing_ranks(windows, world_size)
    return Arrangement(
        windows, world_size, [TraceWarning(one.code, printable(one.message)) for one in warnings]
    )


def _by_rank(window: Files) -> dict[int, TraceInfo]:
    return dict(sorted((file.rank or 0, file.info) for file in window))


def _recency(run: Files) -> tuple[int, list[int | str]]:
    """A sort key. The median over ranks keeps one wrong clock from making a run the newest."""
    ends = [max(file.end for file in own) for own in group_by(run, lambda file: file.rank).values()]
    return median_low(ends), natural_order(run[0].info.path)


def _borrow_ranks(files: Files) -> None:
    """A file without a rank takes that of its process, if other files tell it."""
    for process in group_by(files, lambda file: file.pid).values():
        ranks = {file.rank for file in process} - {None}
        hosts = {file.info.host for file in process} - {""}
        if process[0].pid and len(ranks) == 1 and len(hosts) <= 1:
            for file in process:
                (file.rank,) = ranks


def _without_copies(files: Files) -> tuple[Files, Files]:
    """One process cannot record two windows at once: such files are copies, whole or cut."""
    kept, copies = [], []
    for process in group_by(files, lambda file: (file.rank, file.pid)).values():
        process.sort(key=lambda file: (file.info.origin_ns, file.truncated, -file.info.length_ns))
        best = process[0]
        for file in process[1:]:
            if not _same_window(best, file):
                kept.append(best)
                best = file
            elif best.truncated and not file.truncated:
                copies.append(best)
                best = file
            else:
                copies.append(file)
        kept.append(best)
    return kept, copies


def _same_window(first: Placed, second: Placed) -> bool:
    def job(info: TraceInfo) -> tuple[object, ...]:
        return info.collector.get("run_id"), info.host, info.world_size

    def window(info: TraceInfo) -> tuple[object, ...]:
        return info.origin_ns, info.length_ns, info.profiler_steps

    for one, other in zip(job(first.info), job(second.info), strict=True):
        if one and other and one != other:
            return False
    if first.truncated or second.truncated:
        first_middle_ns = first.info.origin_ns + first.info.length_ns // 2
        return second.info.origin_ns <= first_middle_ns
    return window(first.info) == window(second.info)


def _without_nameless(files: Files) -> tuple[Files, Files]:
    """Sets aside cut files of unknown rank among files that have one; they would pass for another run."""
    if all(file.rank is None for file in files):
        return files, []
    split = group_by(files, lambda file: file.rank is None and file.truncated)
    return split[False], split.get(True, [])


def _some(files: Files) -> str:
    paths = list(dict.fromkeys(file.info.path for file in files))
    more = f" and {len(paths) - _NAMED:,} more" if len(paths) > _NAMED else ""
    return ", ".join(paths[:_NAMED]) + more


def _several_runs(run: Files, others: list[Files], files: Files) -> TraceWarning:
    files_under = Counter(folder for file in files for folder in Path(file.info.path).parents)

    def where(own: Files) -> str:
        """The fewest paths that hold this run and no other."""
        own_under = Counter(folder for file in own for folder in Path(file.info.path).parents)
        paths = set()
        for path in (Path(file.info.path) for file in own):
            exclusive = [folder for folder in path.parents if own_under[folder] == files_under[folder]]
            paths.add(os.fspath(exclusive[-1] if exclusive else path))
        shown = " ".join(map(shlex.quote, sorted(paths, key=natural_order)[:_NAMED]))
        file_count = len({file.info.path for file in own})
        return f"{shown}{' ...' if len(paths) > _NAMED else ''} ({plural(file_count, 'file')})"

    more = f"; and {len(others) - _NAMED:,} more" if len(others) > _NAMED else ""
    return TraceWarning(
        "several_runs",
        f"The files come from {len(others) + 1:,} runs, and only the newest is used: {where(run)}. "
        f"For another, give only its paths: {'; '.join(map(where, others[:_NAMED]))}{more}.",
    )


def _missing_ranks(windows: list[dict[int, TraceInfo]], world_size: int | None) -> Iterator[TraceWarning]:
    present = {rank for window in windows for rank in window}
    consequence = "Waits are lower bounds, and a missing rank is neither blamed nor cleared."
    if missing := set(range(world_size or max(present))) - present:
        total = f" of {world_size:,}" if world_size else ""
        yield TraceWarning(
            "missing_ranks", f"There is no trace of {rank_list(missing)}{total}. {consequence}"
        )
    partial = [window for window in windows if len(window) < len(present)]
    if partial:
        beside = next(iter(partial[0].values())).path
        more = f", and {plural(len(partial) - 1, 'more window')} lack ranks too" if len(partial) > 1 else ""
        yield TraceWarning(
            "missing_ranks", f"The window of {beside} lacks {rank_list(present - set(partial[0]))}{more}."
        )
