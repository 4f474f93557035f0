"""Time and memory of whole `tracekit analyze` processes on big input, as ratios within one run.

    python -m benchmarks.scale WORK hta RUN      # against HolisticTraceAnalysis, and cached against cold
    python -m benchmarks.scale WORK file TRACE   # one 5 GB file
    python -m benchmarks.scale WORK events RUN   # ten times the events
    python -m benchmarks.scale WORK ranks        # ten times the ranks, and 1,024 with one slow (simulated)
    python -m benchmarks.scale WORK summary RUN  # the size of what a worker sends back

RUN is a folder of real traces, which are repeated in time. Input already in WORK is reused.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

import tracekit
from benchmarks import inflate
from tests.support.simulator import Job, Model, Pipeline, SlowGpu, simulate
from tracekit.read.discover import discover

HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
ranks = sorted(analysis.t.traces)
analysis.get_temporal_breakdown(visualize=False)
analysis.get_comm_comp_overlap(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
analysis.get_idle_time_breakdown(ranks=ranks, visualize=False)
analysis.get_cuda_kernel_launch_stats(ranks=ranks, visualize=False)
"""


@dataclass
class Cost:
    seconds: float
    megabytes: float  # the peak of resident memory, summed over the process and its workers
    output: str

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"


def measure(command, **environment):
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        child = psutil.Popen(command, stdout=output, stderr=errors, env=os.environ | environment)
        family, listed = [child], 0
        while child.poll() is None:
            try:
                if time.perf_counter() - listed > 0.25:
                    family, listed = [child, *child.children(recursive=True)], time.perf_counter()
                peak = max(peak, sum(process.memory_info().rss for process in family))
            except psutil.Error:
                listed = 0
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            raise subprocess.SubprocessError(errors.read()[-2000:])
        return Cost(seconds, peak / 1e6, output.read())


def analyze(path):
    """A cold run, which fills an empty cache, and a cached one."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "tracekit", "analyze", str(path), "--json"]
        return [measure(command, TRACEKIT_CACHE_DIR=cache) for _ in range(2)]


def best_of(path, rounds=3):
    runs = [analyze(path) for _ in range(rounds)]
    return [min(costs, key=lambda cost: cost.seconds) for costs in zip(*runs, strict=True)]


def repeated(work, run, megabytes, gzipped=False):
    folder = work / f"{run.name}-{megabytes}{'-gz' * gzipped}"
    if not folder.exists():
        inflate.repeat_run(discover([run]), folder, megabytes, gzipped=gzipped)
    return folder


def against_hta(work, run):
    for gzipped in (False, True):
        folder = repeated(work, run, 250, gzipped)
        cold, cached = best_of(folder)
        print(f"{'gzipped' if gzipped else 'plain'}: cold {cold}; cached {cached}", flush=True)
        hta = measure([sys.executable, "-c", HTA, str(folder)])
        print(
            f"  HTA {hta}: {hta.seconds / cold.seconds:.1f} times our time (target 15), "
            f"{hta.megabytes / cold.megabytes:.1f} times our memory (target 5); "
            f"cold is {cold.seconds / cached.seconds:.1f} times cached (target 5)"
        )


def one_file(work, trace):
    print(f"5 GB: {analyze(repeated(work, trace, 5000))[0]} (target under 2,000 MB)")


def more_events(work, run):
    small, large = (best_of(repeated(work, run, megabytes))[0] for megabytes in (25, 250))
    print(f"25 MB a rank: {small}; 250 MB: {large}; {large.seconds / small.seconds:.1f} times (target 12)")


def more_ranks(work, _):
    costs = {}
    for replicas in (3, 30, 32):
        layout = Pipeline(stages=4, dp=replicas, tp=8, microbatches=8)
        slow, folder = layout.ranks * 3 // 5, work / f"simulated-{layout.ranks}"
        if not folder.exists():
            model = Model(layers=2, forward_ms=3, backward_ms=6)
            simulate(Job(layout, model, [SlowGpu(1.6, ranks=[slow])], steps=3), folder)
        costs[replicas] = analyze(folder)[0]
        top = json.loads(costs[replicas].output)["findings"][0]
        print(
            f"{layout.ranks} ranks: {costs[replicas]}; rank {slow} is slow; found {top['kind']} "
            f"{top['ranks'][:4]}"
        )
    print(f"ten times the ranks: {costs[30].seconds / costs[3].seconds:.1f} times (target 12)")


def summary_size(_, run):
    files = tracekit.load(run)._job.files
    text = sum(os.path.getsize(file.summary.info.path) for file in files)
    kept = sum(len(pickle.dumps(file.summary)) for file in files)
    print(
        f"{len(files)} files of {text / len(files) / 1e6:.2f} MB on disk: {kept / len(files) / 1e6:.3f} MB "
        "a summary"
    )


BENCHMARKS = {
    "hta": against_hta,
    "file": one_file,
    "events": more_events,
    "ranks": more_ranks,
    "summary": summary_size,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("source", type=Path, nargs="?")
    arguments = parser.parse_args()
    if arguments.source is None and arguments.benchmark != "ranks":
        parser.error(f"`{arguments.benchmark}` needs real traces as its source")
    BENCHMARKS[arguments.benchmark](arguments.work, arguments.source)
