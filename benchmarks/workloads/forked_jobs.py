"""Runs scripts as jobs that are forked from this process, so that torch is imported only once."""

import contextlib
import faulthandler
import gc
import importlib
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
import torch
import torch.distributed as dist

from tracekit import profile

WARM_STEPS = 3  # the first steps build buckets and optimizer state, and are neither traced nor timed
TRACED_STEPS = 4
TURNS = 4  # in each order
STEPS_PER_TURN = 4  # even, since a ragged job alternates between two kinds of step
TIMEOUT_S = 120
FORK = multiprocessing.get_context("fork")


def trace(script, folder):
    """Leaves `traces` in the folder."""
    with _recording(folder), _Job(script, folder, traced=True) as job:
        job.wait()


def time_in_turns(before, after, folder):
    """Leaves `clock.json` in the folder, with the seconds that both scripts took for each turn.

    Both jobs stay alive and take turns, so that changes in the machine's speed affect them alike. The one
    that is started first runs about 5% slower, so that is done once in each order.
    """
    with _recording(folder):
        turns = _take_turns(before, after, folder / "before-first")
        turns += [pair[::-1] for pair in _take_turns(after, before, folder / "after-first")]
        (folder / "clock.json").write_text(json.dumps(turns))


def _take_turns(one, other, folder):
    folder.mkdir()
    with _Job(one, folder / "first") as first, _Job(other, folder / "second") as second:
        first.wait()
        second.wait()
        return [(first.take_turn(), second.take_turn()) for _ in range(TURNS)]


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

    def __init__(self, script, folder, traced=False):
        # The Trainer is imported late: once it is there, tracekit may take any job for one of its own.
        program = "finetuning_trainer" if script.loop == "trainer" else "finetuning"
        train = importlib.import_module(f"benchmarks.workloads.{program}").train
        folder.mkdir(exist_ok=True)
        self.folder, self.scratch = folder, Path(tempfile.mkdtemp())
        self.pipes, self.ranks = [], []
        gc.collect()  # or the ranks would inherit a collection that is nearly due
        for rank in range(script.ranks):
            ours, theirs = FORK.Pipe()
            self.pipes.append(ours)
            arguments = (rank, train, script, folder, self.scratch, traced, theirs)
            self.ranks.append(FORK.Process(target=_run_rank, args=arguments))
            self.ranks[-1].start()
            theirs.close()
        self.neighbours = [FORK.Process(target=_keep_busy) for _ in range(script.busy_neighbours)]
        for neighbour in self.neighbours:
            neighbour.start()
        if not traced:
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

    def __init__(self, pipe):
        self.pipe, self.steps, self.since = pipe, 0, time.perf_counter()

    def __call__(self):
        self.steps += 1
        if self.steps >= WARM_STEPS and (self.steps - WARM_STEPS) % STEPS_PER_TURN == 0:
            self.pause()

    def pause(self):
        self.pipe.send(time.perf_counter() - self.since)
        self.pipe.recv()
        self.since = time.perf_counter()


def _run_rank(rank, train, script, folder, scratch, traced, pipe):
    with (folder / f"rank{rank}.log").open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    faulthandler.enable()
    _set_up(rank, script, scratch)
    turns = _Turns(pipe)
    if traced:
        with profile(folder / "traces", wait=WARM_STEPS - 1, warmup=1, active=TRACED_STEPS):
            train(script, WARM_STEPS + TRACED_STEPS + 1, scratch, step_ended=lambda: None)
        turns.pause()
    else:
        train(script, WARM_STEPS + TURNS * STEPS_PER_TURN + 1, scratch, step_ended=turns)


def _set_up(rank, script, scratch):
    """What `torchrun` and the first lines of the script would do."""
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": script.ranks, "LOCAL_WORLD_SIZE": script.ranks}
    os.environ.update({name: str(value) for name, value in place.items()})
    os.environ.update(MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS=str(script.threads))
    if script.distributed_debug:
        os.environ["TORCH_DISTRIBUTED_DEBUG"] = "DETAIL"
        dist.set_debug_level_from_env()
    torch.set_num_threads(script.threads)
    torch.autograd.set_detect_anomaly(script.detect_anomaly)
    dist.init_process_group("gloo", f"file://{scratch}/rendezvous", rank=rank, world_size=script.ranks)
