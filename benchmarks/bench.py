"""How often `tracekit bench` is right.

    python -m benchmarks.bench simulated                        # the statistics alone, seeded
    python -m benchmarks.bench speed wait=20 wait=20 --benches 20 [--neighbour]
    python -m benchmarks.bench training [--unseeded]

The last two run workloads/programs/bench_job.py. Its launches are forked from one process that has imported
torch, so they cost a tenth of real ones, and share a memory layout.
"""

import argparse
import os
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from string import ascii_uppercase

import numpy as np

from tests.support.forked_launches import ForkedLaunches
from tests.support.simulated_bench import NOISES, simulated_bench
from tracekit.bench.plan import Settings, Variant
from tracekit.bench.rounds import compare

JOB = Path(__file__).parent / "workloads/programs/bench_job.py"
ALTERING = ("batch=28", "lr=0.0033", "smoothing=0.05", "dropout=0.1", "clip=0.5", "frozen", "stale_gradients")
HARMLESS = ("", "fused", "accumulate=4")
NEIGHBOUR = """
import random, time
while True:
    until = time.monotonic() + random.uniform(0, 1)
    while time.monotonic() < until:
        pass
    time.sleep(random.uniform(0, 1))
"""


def bench(start, arguments, settings):
    variants = [
        Variant(name, [sys.executable, str(JOB), *words.split()])
        for name, words in zip(ascii_uppercase, arguments, strict=False)
    ]
    return compare(variants, settings, lambda message: None, start=start)


def simulated(options):
    print("noise, size, true ratio: verdicts; median launches; share of intervals that hold the true ratio")
    for noise in NOISES:
        for scatter, ratio in ((0.02, 1.0), (0.1, 1.0), (0.02, 0.9), (0.05, 0.9), (0.1, 0.9)):
            random = np.random.default_rng(0)
            results = [simulated_bench(random, noise, scatter, ratio) for _ in range(options.benches)]
            held = np.mean([result.ratio_low <= ratio <= result.ratio_high for result in results])
            verdicts = dict(Counter(result.speed for result in results))
            launches = 2 * np.median([result.launches for result in results])
            print(f"{noise}, {scatter:.0%}, {ratio}: {verdicts}; {launches:.0f}; {held:.1%}", flush=True)


def speed(options):
    settings = Settings(steps=options.steps, most_rounds=options.rounds)
    with closing(ForkedLaunches()) as start, ExitStack() as stack:
        if options.neighbour:  # It is busy in bursts, which disturbs launches more than a steady load does.
            neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-c", NEIGHBOUR]))
            stack.callback(neighbour.kill)
        for _ in range(options.benches):
            result = bench(start, (options.first, options.second), settings).results[1]
            interval = f"{result.ratio:.3f} ({result.ratio_low:.3f} to {result.ratio_high:.3f})"
            load = f"load {os.getloadavg()[0]:.1f}"
            print(result.speed, interval, result.training, f"{result.launches} rounds", load, flush=True)


def training(options):
    shared = "unseeded " if options.unseeded else ""
    groups = [("", (*HARMLESS, *ALTERING), False), ("", ("autocast", "smoothing=0.05", "clip=0.5"), True)]
    groups.append(("conv ", ("fused", "channels_last", "clip=0.5"), False))
    with closing(ForkedLaunches()) as start:
        for model, changes, allow_numerics in groups[: 1 if options.unseeded else None]:
            settings = Settings(
                None, allow_numerics, most_rounds=8 if options.unseeded else 2, first_round_s=1
            )
            measured = bench(start, [shared + model + change for change in ("", *changes)], settings)
            for change, result in zip(changes, measured.results[1:], strict=True):
                allowed = " --allow-numerics" if allow_numerics else ""
                print(f"{model}{change or 'nothing'}{allowed}: {result.training}. {result.training_note}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = parser.add_subparsers(required=True)
    part = {run: parts.add_parser(run.__name__) for run in (simulated, speed, training)}
    for run, of_run in part.items():
        of_run.set_defaults(run=run)
    part[simulated].add_argument("--benches", type=int, default=200)
    for name in ("first", "second"):
        part[speed].add_argument(name, help="the job's arguments")
    part[speed].add_argument("--benches", type=int, default=10)
    part[speed].add_argument("--steps", type=int, default=15)
    part[speed].add_argument("--rounds", type=int, default=Settings.most_rounds)
    part[speed].add_argument("--neighbour", action="store_true")
    part[training].add_argument("--unseeded", action="store_true")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
