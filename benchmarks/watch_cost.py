"""What the step log and the watchdog cost: CPU time per 10 ms step, and disk and memory over a million steps.

    python benchmarks/watch_cost.py time
    python benchmarks/watch_cost.py size

`time` runs a loop under `collect`, past its window. Each step fetches a batch, runs both passes and an
update, and then runs small operators for the rest of 10 ms, as a host that feeds a GPU does. So our code
finds the CPU's caches cold, which `collect_overhead.py` does not show. Two processes differ by more than we
cost, so within one process our wrappers pass every other step straight through, and the figure is the median
difference. The CPU time of our own threads is added. It exits 1 at 1% of the step or more.

`size` runs a million empty steps under `collect`. It exits 1 if the log passes 1 MB, or if the process grows
by 10 MB after the first tenth.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

STEP_SECONDS = 0.01
STEPS = 500
QUICK_SAMPLING_SECONDS = 29  # The first 512 samples of the stack come twice as often.
MOST_LOG_BYTES, MOST_GROWTH_BYTES = 1e6, 10e6


def timed_steps() -> None:
    """Prints the us per step of the loop's own calls, our hooks (cold and warm), and our threads."""
    import torch

    from tracekit_collectors.torch_api import patching

    weight, filler = torch.ones(1, requires_grad=True), torch.ones(16)
    optimizer = torch.optim.SGD([weight], lr=0.0)
    batches = iter(torch.utils.data.DataLoader(range(10**6)))

    def step(hooked: bool, seconds: float = STEP_SECONDS) -> float:
        patching.is_being_traced = (lambda: False) if hooked else (lambda: True)
        due, began = time.perf_counter() + seconds, time.thread_time()
        optimizer.zero_grad()
        (weight * next(batches)).sum().backward()
        optimizer.step()
        spent = time.thread_time() - began
        while time.perf_counter() < due:
            filler.add(1).relu()
        return spent * 1e6

    def our_threads_us() -> float:
        ours = [thread for thread in threading.enumerate() if thread.name.startswith("tracekit")]
        return sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) for thread in ours) * 1e6

    def threads_per_step_us() -> float:
        before = our_threads_us()
        for _ in range(STEPS):
            step(hooked=True)
        return (our_threads_us() - before) / STEPS

    launched_at = time.perf_counter()
    for _ in range(STEPS // 4):
        step(hooked=True)
    early_threads_us = threads_per_step_us()
    pairs = []
    while time.perf_counter() - launched_at < QUICK_SAMPLING_SECONDS:
        pairs.append((step(hooked=False), step(hooked=True)))
    threads_us = threads_per_step_us()
    hooks_us = statistics.median(hooked - bare for bare, hooked in pairs)
    warm_us = statistics.median(step(True, seconds=0) - step(False, seconds=0) for _ in range(STEPS))
    print(statistics.median(bare for bare, _ in pairs), hooks_us, warm_us, threads_us, early_threads_us)


def empty_steps(count: int) -> None:
    import torch

    class Idle(torch.optim.Optimizer):
        def step(self) -> None:
            pass

    optimizer = Idle([torch.ones(1)], {})
    for _ in range(10):
        for _ in range(count // 10):
            optimizer.step()
        print(psutil.Process().memory_info().rss, flush=True)


def under_collect(folder: str, *options: str) -> list[str]:
    collect = [sys.executable, "-m", "tracekit", "collect", "-o", folder, "--no-analyze"]
    return [*collect, *options, "--"]


def measure_time(folder: str) -> bool:
    command = [*under_collect(folder), sys.executable, __file__, "timed-steps"]
    bare_us, hooks_us, warm_us, threads_us, early_threads_us = map(
        float, subprocess.check_output(command, stderr=subprocess.DEVNULL).split()
    )
    share = (hooks_us + threads_us) / (STEP_SECONDS * 1e6)
    print(f"the loop's own calls: {bare_us:.0f} us of CPU time per step")
    print(f"added: {hooks_us:.0f} us on the training thread and {threads_us:.0f} us on ours")
    print(f"together: {share:.2%} of a 10 ms step")
    print(f"in the first half minute: {(hooks_us + early_threads_us) / (STEP_SECONDS * 1e6):.2%}")
    print(f"with warm caches, from steps run back to back: {warm_us:.0f} us on the training thread")
    return share < 0.01


def measure_size(folder: str, count: int) -> bool:
    import tracekit

    command = [
        *under_collect(folder, "--skip", str(count)),
        sys.executable,
        __file__,
        "empty-steps",
        "--steps",
        str(count),
    ]
    resident = [int(line) for line in subprocess.check_output(command, stderr=subprocess.DEVNULL).split()]
    log_bytes = sum(path.stat().st_size for path in Path(folder).glob("live/rank0/*"))
    growth = max(resident) - resident[0]
    history = tracekit.load(folder).step_history()
    print(f"{history['steps'].sum():,} steps logged in {len(history):,} rows and {log_bytes / 1e3:.0f} kB")
    print(f"the process grew by {growth / 1e6:.1f} MB after the first {count // 10:,} steps")
    return log_bytes < MOST_LOG_BYTES and growth < MOST_GROWTH_BYTES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["time", "size", "timed-steps", "empty-steps"], metavar="time|size")
    parser.add_argument("--steps", type=int, default=10**6, help="for `size`")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    if arguments.what == "timed-steps":
        timed_steps()
    elif arguments.what == "empty-steps":
        empty_steps(arguments.steps)
    else:
        with tempfile.TemporaryDirectory() as folder:
            holds = (
                measure_time(folder) if arguments.what == "time" else measure_size(folder, arguments.steps)
            )
        sys.exit(not holds)


if __name__ == "__main__":
    main()
