"""One run of torch's profiler: warm up, record, stop, export."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from tracekit_collectors.protocol.options import Options
from tracekit_collectors.protocol.status import Status
from tracekit_collectors.recording import python_stacks
from tracekit_collectors.recording.memory_limit import MemoryWatch, return_freed_memory
from tracekit_collectors.recording.spans import Spans
from tracekit_collectors.torch_api import torch_compat
from tracekit_collectors.torch_api.annotations import OpenAnnotations
from tracekit_collectors.torch_api.devices import devices_in_use, drain_gpus, synchronize_gpus


def profiler_arguments(options: Options) -> dict[str, Any]:
    kinds = torch.profiler.ProfilerActivity
    devices = [getattr(kinds, name.upper(), None) for name in devices_in_use()]
    supported = torch.profiler.supported_activities() if devices else ()
    arguments = {
        "activities": [kinds.CPU, *(device for device in devices if device in supported)],
        "record_shapes": options.shapes,
        "with_stack": options.stacks,
        "profile_memory": options.memory,
    }
    if kinds.CUDA in arguments["activities"]:  # type: ignore[operator]
        with suppress(AttributeError, TypeError):
            arguments["experimental_config"] = torch_compat.sync_events_config()
    return arguments


class Window:
    """Only the thread that made a window may start or stop it; anything else crashes the process."""

    def __init__(self, options: Options, status: Status, limit_mb: int, on_full: Callable[[], None]) -> None:
        self.thread = threading.get_ident()
        self.steps: list[int] = []  # those that were recorded whole
        self.open_step: int | None = None
        self.spans: Spans | None = None
        self._end_step: Callable[..., None] | None = None
        self._annotations: OpenAnnotations | None = None
        self._status = status
        self._wants_stacks = options.stacks
        self._stacks: python_stacks.PythonStacks | None = None
        self._profiler = torch.profiler.profile(**profiler_arguments(options))
        self.memory = MemoryWatch(
            limit_mb, on_full
        )  # In the warm-up, the GPU's activity is buffered already.

    @property
    def has_stacks(self) -> bool:
        return self._stacks is not None

    def owns(self, profiler: Any) -> bool:
        return profiler is self._profiler.profiler

    def warm_up(self) -> None:
        self._profiler.prepare_trace()

    def record(self) -> None:
        stacks = self._wants_stacks and not python_stacks.job_is_profiling()
        if stacks != self._wants_stacks:
            self._profiler.with_stack = self._profiler.profiler.with_stack = False
            self._status.note("--stacks was left out, because it would remove the job's own Python profiler")
        self.memory.recording_begins(stacks=stacks)
        self._profiler.start_trace()
        self._stacks = python_stacks.PythonStacks() if stacks else None
        self.spans = Spans(self.thread)
        self._annotations = OpenAnnotations()

    def begin_step(self, number: int) -> None:
        assert self.spans is not None
        self.open_step = number
        self._end_step = self.spans.begin(f"ProfilerStep#{number}")

    def end_step(self) -> None:
        if self._end_step is not None and self.open_step is not None:
            self._end_step()
            self.steps.append(self.open_step)
            self.open_step = None

    def stop(self, *, ending: bool = False) -> None:
        """`ending`: the job is on its way out, so never block on its device."""
        self.memory.end()
        inner = self._profiler.profiler
        if self.spans is None:
            inner.with_stack = False
            self._profiler.start_trace()  # A prepared profiler has no other way out.
        else:
            assert self._annotations is not None
            self._annotations.close()
            self.spans.close()
        if ending:
            drain_gpus()
        else:
            synchronize_gpus()
        if ending or inner.use_device == "cuda":
            inner.use_device = None  # Otherwise torch synchronises the current device, which may not be ours.
        torch_compat.skip_event_parsing(inner)
        if self._stacks is None:
            self._profiler.stop_trace()
            return
        self._stacks.stop(self._profiler.stop_trace)
        if self._stacks.displaced:
            self._status.note(
                "the Python frames of --stacks end where the job started its own Python profiler"
            )

    def export(self, path: str) -> None:
        self._profiler.export_chrome_trace(path)

    def free(self) -> None:
        """torch's profiler refers to itself, so its events would wait for a garbage collection."""
        inner = self._profiler.profiler
        inner.kineto_results = None
        inner.entered = False  # Without its results, a later `profile` block would take it for a running one.
        return_freed_memory()

    def disarm(self) -> None:
        """In a forked child, such as a loader worker, which would otherwise gather events for ever."""
        if self.spans is not None and self._annotations is not None:
            self.spans.detach()
            self._annotations.detach()
            torch_compat.stop_recording_operators()
            if self._stacks is not None:
                self._stacks.disarm()
