"""Threads, garbage collection and anomaly detection."""

from __future__ import annotations

import gc
from typing import Any

import torch

from tracekit_collectors.tuning import effects
from tracekit_collectors.tuning.changing import Applier, after_each_step, here, replace, training_loop

_BEFORE_THE_LOOP = "once, just before the training loop that runs here"


def _threads(name: str, value: int) -> None:
    def set_at_most(function: Any, threads: int) -> None:
        if threads > value:
            effects.applied(name, value, f"call torch.set_num_threads({value}) (now {threads})", here())
        function(min(threads, value))

    replace(torch, "set_num_threads", set_at_most)


def _detect_anomaly(name: str, value: bool) -> None:
    def switch(function: Any, enabled: bool, *args: Any, **kwargs: Any) -> None:
        if enabled:
            effects.applied(name, value, "do not switch anomaly detection on", here())
        function(False, *args, **kwargs)

    replace(torch, "set_anomaly_enabled", switch)


def _gc_freeze(name: str, value: bool) -> None:
    def stepped(steps: int) -> None:
        if steps == 1:
            gc.freeze()
            effects.applied(name, value, f"call gc.freeze() {_BEFORE_THE_LOOP}", training_loop())

    after_each_step(stepped)


def _gc_interval(name: str, value: int) -> None:
    collect = gc.collect

    def skip(*_: Any, **__: Any) -> int:
        effects.applied(name, value, "remove this gc.collect()", here())
        return 0

    def stepped(steps: int) -> None:
        if steps == 1:
            gc.disable()
            replace(gc, "collect", skip)
            edit = f"call gc.disable() {_BEFORE_THE_LOOP}, and gc.collect() in every {value}th step"
            effects.applied(name, value, edit, training_loop())
        if steps % value == 0:
            collect()

    after_each_step(stepped)


APPLIERS: dict[str, Applier] = {
    "OMP_NUM_THREADS": _threads,
    "detect_anomaly": _detect_anomaly,
    "gc_freeze": _gc_freeze,
    "gc_interval": _gc_interval,
}
