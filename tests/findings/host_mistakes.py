"""Small real training loops, each with one mistake, profiled one after another into FOLDER/NAME.

python host_mistakes.py FOLDER
"""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

import tracekit

STEPS = 7


def small_model(width=32, layers=12):
    return torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(layers)))


def train(name, model, batch, before_step=lambda: None, **options):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with tracekit.profile(Path(sys.argv[1], name), **options):
        for step in range(STEPS):
            before_step()
            model(batch(step)).mean().backward()  # the model's call
            optimizer.step()
            optimizer.zero_grad()


def tokenize():
    time.sleep(0.15)  # tokenizing


def log_metrics():
    time.sleep(0.05)  # logging


def slow_python(name="slow_python", **options):
    def prepare():
        tokenize()
        log_metrics()

    train(name, small_model(layers=1), lambda _: torch.ones(4, 32), prepare, **options)


def no_lines():
    slow_python("no_lines", lines=False, active=1, wait=0)


def short_pieces():
    """Python that calls a short operator every 2 ms, and so never holds the GIL for a switch interval."""

    def prepare():
        for _ in range(30):
            until = time.thread_time() + 0.002
            while time.thread_time() < until:  # short pieces
                pass
            torch.empty(0)

    interval = sys.getswitchinterval()
    train("short_pieces", small_model(layers=1), lambda _: torch.ones(4, 32), prepare, wait=0)
    assert sys.getswitchinterval() == interval


def beside_a_busy_thread():
    intervals, done = set(), threading.Event()

    def keep_busy():
        while not done.is_set():
            intervals.add(sys.getswitchinterval())

    threading.Thread(target=keep_busy).start()
    try:
        train("busy_thread", small_model(layers=1), lambda _: torch.ones(4, 32), tokenize, wait=0, active=1)
    finally:
        done.set()
    Path(sys.argv[1], "intervals").write_text(str(len(intervals)))


def anomaly():
    with torch.autograd.set_detect_anomaly(True):
        train("anomaly", small_model(), lambda _: torch.ones(4, 32))


def recompiles():
    model = torch.compile(small_model(layers=1), backend="aot_eager", dynamic=False)
    train("recompiles", model, lambda step: torch.ones(4 + step, 32))


def compiled():
    torch.compiler.reset()
    model = torch.compile(small_model(layers=1), backend="aot_eager", dynamic=False)
    train("compiled", model, lambda _: torch.ones(4, 32))


def busy_neighbours():
    """The loop shares one core with two other processes, so it gets a third of it at best."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    neighbours = [subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) for _ in range(2)]
    try:
        train("busy_neighbours", small_model(width=512, layers=4), lambda _: torch.ones(256, 512))
    finally:
        for neighbour in neighbours:
            neighbour.kill()
            neighbour.wait()
        os.sched_setaffinity(0, cores)


def data_parallel(name, *, find_unused, unused=False):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    model = small_model(layers=2)
    if unused:
        model.register_parameter("spare", torch.nn.Parameter(torch.ones(3)))
    model = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=find_unused)
    train(name, model, lambda _: torch.ones(4, 32))
    dist.destroy_process_group()


def needless_search():
    data_parallel("needless_search", find_unused=True)


def needed_search():
    data_parallel("needed_search", find_unused=True, unused=True)


MISTAKES = [
    slow_python,
    no_lines,
    short_pieces,
    anomaly,
    recompiles,
    compiled,
    needless_search,
    needed_search,
]
if sys.platform == "linux":
    MISTAKES += [beside_a_busy_thread, busy_neighbours]

if __name__ == "__main__":
    torch.set_num_threads(1)
    for mistake in MISTAKES:
        mistake()
