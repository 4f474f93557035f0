"""Records how much of each step the training thread ran on a core, and how long it waited for one.

Linux keeps both figures for every thread. Elsewhere only the number of threads and cores is recorded.
"""

from __future__ import annotations

import os
import threading
import time
from pathlib import Path
from typing import Any

import torch

from tracekit_collectors.recording.recorder import EndedStep, Rank, WindowProbe
from tracekit_collectors.runtime import control_groups

_AUTOGRAD_THREAD = "pt_autograd"  # runs a GPU's backward pass while the main thread waits


class CpuUse(WindowProbe):
    def __init__(self, rank: Rank) -> None:
        self._threads = [Path(f"/proc/self/task/{threading.get_native_id()}"), *_autograd_threads()]
        self._steps: list[list[int]] = []
        self._torch_threads = torch.get_num_threads()
        self._throttled_us = _throttled_us()
        self._before = self._read()

    def step_ended(self, step: EndedStep) -> None:
        self._torch_threads = max(self._torch_threads, torch.get_num_threads())
        before, now = self._before, self._read()
        if before and now:
            gained_us = [(later - earlier) // 1000 for earlier, later in zip(before, now)]  # noqa: B905
            self._steps.append([step.number, *gained_us])
        self._before = now

    def stop(self) -> dict[str, Any]:
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        record = {
            "steps": self._steps,
            "torch_threads": self._torch_threads,
            "cores": len(cores) if cores else os.cpu_count(),
            "first_core": cores[0] if cores else None,
            "quota_cores": min(control_groups.cpu_quotas(), default=None),
            "throttled_us": _throttled_us() - self._throttled_us,
        }
        return {"cpu": {key: value for key, value in record.items() if value is not None}}

    def _read(self) -> tuple[int, int, int] | None:
        """The training thread's CPU time and run-queue delay so far, and the process's CPU time, in ns."""
        figures = [control_groups.words(thread / "schedstat") for thread in self._threads]
        if not figures[0]:
            return None
        running, waiting = (sum(int(words[column]) for words in figures if words) for column in (0, 1))
        return running, waiting, time.process_time_ns()


def _autograd_threads() -> list[Path]:
    names = Path("/proc/self/task").glob("*/comm")
    return [name.parent for name in names if "".join(control_groups.words(name)).startswith(_AUTOGRAD_THREAD)]


def _throttled_us() -> int:
    """How long the control groups have been stopped so far for using up their quota."""
    total = 0
    for folder in control_groups.folders("cpu"):
        figures = control_groups.figures(folder / "cpu.stat")
        total += int(figures.get("throttled_usec", 0)) + int(figures.get("throttled_time", 0)) // 1000
    return total
