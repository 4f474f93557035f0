"""The summaries of all files of one run: what every analysis across ranks starts from."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from itertools import pairwise
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from tracekit.errors import TracekitError
from tracekit.model.columns import Array
from tracekit.model.device_kinds import CPU, GPU
from tracekit.model.frames import compacted, frame_of
from tracekit.model.terms import Mode
from tracekit.summary.file import Summary
from tracekit.text import ranges

Result = TypeVar("Result")


@dataclass(frozen=True)
class File:
    rank: int
    window: int  # counted from 1
    summary: Summary
    numbers_ahead: int = 0  # by how much the trace's own step numbers exceed those in the summary


@dataclass(eq=False)
class Job:
    """Every step of every file has a `step_index`: its row in `job_steps(job)`."""

    files: Sequence[File]  # by window, then rank
    world_size: int | None = None
    chosen_steps: frozenset[int] | None = None
    chosen_ranks: frozenset[int] | None = None  # the others still count as peers
    memo: dict[Any, Any] = field(default_factory=dict)
    counted_windows: tuple[int, ...] = ()  # where the windows differ, those that count; else empty, for all
    spike_windows: tuple[int, ...] = ()  # If the slow windows hold only spikes, the others count.
    unusual_steps: dict[tuple[int, int], str] = field(default_factory=dict)  # flags, by window and number

    def __post_init__(self) -> None:
        self.ranks = sorted({file.rank for file in self.files})
        self.rank: Array = np.array([file.rank for file in self.files])
        self.window: Array = np.array([file.window for file in self.files])
        self.first_step_index: Array = np.cumsum([0, *(len(file.summary.steps) for file in self.files)])
        self.step_count = int(self.first_step_index[-1])
        modes = {file.summary.mode for file in self.files}
        self.mode = Mode.GPU if Mode.GPU in modes else Mode.BLIND if Mode.BLIND in modes else Mode.CPU
        self.device = CPU if self.mode == Mode.CPU else GPU
        self.features = frozenset().union(*(file.summary.features for file in self.files))
        self.simulated = any(file.summary.info.collector.get("simulated") for file in self.files)
        self.step_source = self.files[0].summary.step_source
        self.complete = len(self.files) == len(set(self.window)) * (self.world_size or self.ranks[-1] + 1)

    def select(self, window: int | None, ranks: Iterable[int] | None, steps: Iterable[int] | None) -> "Job":
        files = [file for file in self.files if window in (None, file.window)]
        if not files:
            known = {file.window: ranges(file.summary.steps.step.tolist()) for file in self.files}
            choices = "; ".join(f"{number} (steps {numbers})" for number, numbers in known.items())
            raise TracekitError(f"There is no window {window}. Choose among {choices}.")
        chosen_ranks = (
            self.chosen_ranks if ranks is None else _chosen("rank", ranks, {file.rank for file in files})
        )
        numbers = {number for file in files for number in file.summary.steps.step.tolist()}
        chosen_steps = self.chosen_steps if steps is None else _chosen("step", steps, numbers)
        # No kept result depends on the chosen ranks.
        counted_windows = self.counted_windows if window is None and steps is None else ()
        same = len(files) == len(self.files) and chosen_steps == self.chosen_steps
        if same and counted_windows == self.counted_windows:
            return replace(self, chosen_ranks=chosen_ranks)
        spike_windows = self.spike_windows if counted_windows else ()
        return Job(files, self.world_size, chosen_steps, chosen_ranks, {}, counted_windows, spike_windows)

    @property
    def counts_slow_windows(self) -> bool:
        """Whether the windows that do not count are from before the job slowed down."""
        return bool(self.counted_windows) and not self.spike_windows

    def gather(self, table: str) -> pd.DataFrame:
        """One table of every summary, with `file`, `rank`, `window` and `step_index` (-1: in no step)."""
        parts = [getattr(file.summary, table) for file in self.files]
        file = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        columns = type(parts[0]).concat(parts).arrays()
        if table != "steps":
            step = columns.pop("step")
            columns["step_index"] = np.where(step >= 0, self.first_step_index[file] + step, -1)
        columns |= {"file": file, "rank": self.rank[file], "window": self.window[file]}
        return frame_of(columns)

    def by_step(self, rows: pd.DataFrame, values: "str | pd.Series[float] | Array") -> Array:
        """For each step index, the sum of a column, or of a value for each row."""
        weights = np.nan_to_num(np.asarray(rows[values] if isinstance(values, str) else values, float))
        return np.bincount(rows["step_index"].to_numpy(np.int64) + 1, weights, self.step_count + 1)[1:]

    @property
    def shown_ranks(self) -> list[int]:
        return sorted(self.chosen_ranks or self.ranks)

    @property
    def shown_files(self) -> list[int]:
        """The places in `files` of the chosen ranks."""
        return [int(index) for index in np.flatnonzero(np.isin(self.rank, self.shown_ranks))]

    def rows_by_file(self, rows: pd.DataFrame) -> list[slice]:
        """Where each file's rows stand in a table from `gather`."""
        bounds = np.searchsorted(rows["file"].to_numpy(), np.arange(len(self.files) + 1))
        return [slice(low, high) for low, high in pairwise(bounds.tolist())]

    def shown(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The rows of the chosen ranks."""
        if self.chosen_ranks is None or "rank" not in frame:
            return frame
        return frame[frame["rank"].isin(self.chosen_ranks)].reset_index(drop=True)

    def remembered(self, key: Hashable, build: Callable[[], Result]) -> Result:
        """`build()`, worked out once for all choices of ranks. Callers must not change it."""
        if key not in self.memo:
            self.memo[key] = build()
        result: Result = self.memo[key]
        return result

    def noted(self, key: str) -> dict[str, Any]:
        """A section of what `tracekit collect` wrote into the first file that has it."""
        found = (file.summary.info.collector.get(key) for file in self.files)
        return next((section for section in found if isinstance(section, dict) and section), {})


def _chosen(noun: str, wanted: Iterable[int], present: set[int]) -> frozenset[int]:
    wanted = set(wanted)
    if not wanted & present:
        raise TracekitError(
            f"There is no {noun} {ranges(wanted) or 'chosen'} in the traces. Choose among {ranges(present)}."
        )
    return frozenset(wanted & present)


def once(function: Callable[[Job], Result]) -> Callable[[Job], Result]:
    """Keeps an analysis's result with the job. Callers must not change it."""

    @wraps(function)
    def remembered(job: Job) -> Result:
        return job.remembered(function, lambda: compacted(function(job)))

    return remembered


class Each(Protocol):
    """`Sources.each`: `function(activity, *arguments)` for each of the files, in parallel and cached."""

    def __call__(self, files: Sequence[File], function: Callable[..., Any], *arguments: Any) -> list[Any]: ...
