"""Runs scripts as jobs that are forked from this process, so that torch is imported only once.

A script is a `Script` or a `Program`. Its `loaded()` gives the function that trains on a rank.
"""

import contextlib
import faulthandler
import gc
import itertools
import json
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tracekit import profile

WARM_STEPS = 3  # the first steps build buckets and optimizer state, and are neither traced nor timed
TRACED_STEPS = 4
TURNS = 4  # in each order
STEPS_PER_TURN = 4  # even, since a ragged job alternates between two kinds of step
TIMEOUT_S = 120
FORK = multiprocessing.get_context("fork")


def trace(script, folder, active=TRACED_STEPS):
    """Leaves `traces` in the folder."""
    with _recording(folder), _Job(script, folder, traced_steps=active) as job:
        job.wait()


def time_in_turns(before, after, folder, pace=(TURNS, STEPS_PER_TURN)):
    """Leaves `clock.json` in the folder, with the seconds that both scripts took for each turn.

    Both jobs stay alive and take turns, so that changes in the machine's speed affect them alike. The one
    that is started first runs about 5% slower, so that is done once in each order.
    """
    with _recording(folder):
        turns = _take_turns(before, after, folder / "before-first", *pace)
        turns += [pair[::-1] for pair in _take_turns(after, before, folder / "after-first", *pace)]
        (folder / "clock.json").write_text(json.dumps(turns))


def _take_turns(one, other, folder, turns, steps_per_turn):
    folder.mkdir()
    pace = (turns, steps_per_turn)
    with _Job(one, folder / "first", pace=pace) as first, _Job(other, folder / "second", pace=pace) as second:
        first.wait()
        second.wait()
        return [(first.take_turn(), second.take_turn()) for _ in range(turns)]


@contextlib.contextmanager
def _recording(folder):
    """Empties the folder. On success, `disturbance.json` has the share of the cores that others took."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    before = _cpu_seconds()
    yield
    passed, busy, own = (now - earlier for now, earlier in zip(_cpu_seconds(), before, strict=True))
    (folder / "disturbance.json").write_text(json.dumps(max(busy - own, 0) / passed))


def _cpu_seconds():
    """So far, over all cores: all time, their busy time, and that of this process's family."""
    machine, own = psutil.cpu_times(), os.times()
    return sum(machine), sum(machine) - machine.idle - getattr(machine, "iowait", 0), sum(own[:4])


class _Job:
    """A script's processes. Unless traced, the ranks pause once they are warm, and after each turn."""

    def __init__(self, script, folder, traced_steps=0, pace=None):
        train = script.loaded()
        folder.mkdir(exist_ok=True)
        self.folder, self.scratch = folder, Path(tempfile.mkdtemp())
        self.pipes, self.ranks = [], []
        gc.collect()  # or the ranks would inherit a collection that is nearly due
        for rank in range(script.ranks):
            ours, theirs = FORK.Pipe()
            self.pipes.append(ours)
            arguments = (rank, train, script, folder, self.scratch, traced_steps, pace, theirs)
            self.ranks.append(FORK.Process(target=_run_rank, args=arguments))
            self.ranks[-1].start()
            theirs.close()
        self.neighbours = [FORK.Process(target=_keep_busy) for _ in range(script.busy_neighbours)]
        for neighbour in self.neighbours:
            neighbour.start()
        if not traced_steps:
            self._signal_neighbours(signal.SIGSTOP)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.ranks + self.neighbours:
            with contextlib.suppress(psutil.NoSuchProcess):
                for worker in psutil.Process(process.pid).children():
                    worker.kill()
            process.kill()  # gloo can hang while it is torn down
            process.join()
        shutil.rmtree(self.scratch)

    def wait(self):
        """Until every rank has paused or ended. Returns the longest time that one took since it went on."""
        try:
            if all(pipe.poll(TIMEOUT_S) for pipe in self.pipes):
                return max(pipe.recv() for pipe in self.pipes)
        except EOFError:
            pass
        raise RuntimeError(f"{self.folder}: a rank failed or hangs; see its log there")

    def take_turn(self):
        self._signal_neighbours(signal.SIGCONT)
        for pipe in self.pipes:
            pipe.send("go")
        seconds = self.wait()
        self._signal_neighbours(signal.SIGSTOP)
        return seconds

    def _signal_neighbours(self, number):
        for neighbour in self.neighbours:
            os.kill(neighbour.pid, number)


def _keep_busy():
    for number in itertools.count():
        hash(str(number))


class _Turns:
    """Called at the end of each step of a rank."""

    def __init__(self, pipe, steps_per_turn):
        self.pipe, self.steps_per_turn = pipe, steps_per_turn
        self.steps, self.since = 0, time.perf_counter()

    def __call__(self):
        self.steps += 1
        if self.steps >= WARM_STEPS and (self.steps - WARM_STEPS) % self.steps_per_turn == 0:
            self.pause()

    def pause(self):
        self.pipe.send(time.perf_counter() - self.since)
        self.pipe.recv()
        self.since = time.perf_counter()


def _run_rank(rank, train, script, folder, scratch, traced_steps, pace, pipe):
    with (folder / f"rank{rank}.log").open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    faulthandler.enable()
    script.set_up(rank, scratch)
    if traced_steps:
        with profile(folder / "traces", wait=WARM_STEPS - 1, warmup=1, active=traced_steps):
            train(script, WARM_STEPS + traced_steps + 1, scratch, step_ended=lambda: None)
        _Turns(pipe, 1).pause()
    else:
        turns, steps_per_turn = pace
        train(script, WARM_STEPS + turns * steps_per_turn + 1, scratch, _Turns(pipe, steps_per_turn))
