"""Time and memory of whole `tracekit analyze` processes on big input, as ratios within one run.

    python -m benchmarks.scale WORK hta RUN      # against HolisticTraceAnalysis, and cached against cold
    python -m benchmarks.scale WORK copies TRACE # against it on eight copies of one trace, as it is
    python -m benchmarks.scale WORK start        # a small run, against importing pandas and pyarrow
    python -m benchmarks.scale WORK depth        # ten times the depth of nesting
    python -m benchmarks.scale WORK file TRACE   # one 5 GB file
    python -m benchmarks.scale WORK events RUN   # ten times the events
    python -m benchmarks.scale WORK ranks        # 1,024 and 16,384 simulated ranks, one of them slow
    python -m benchmarks.scale WORK summary RUN  # the size of what a worker sends back

RUN is a folder of real traces, which are repeated in time. Input already in WORK is reused.
"""

import argparse
import compileall
import json
import os
import pickle
import re
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from xopen import xopen

import tracekit
from benchmarks import inflate
from benchmarks.workloads.replicas import Replicas
from tests.support.handmade import Handmade
from tests.support.places import SAMPLES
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
    cpu_seconds: float  # of the process and its workers
    output: str

    def __str__(self):
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.1f} s of CPU), {self.megabytes:,.0f} MB"


def children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command, **environment):
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, peak, cpu_before = time.perf_counter(), 0, children_cpu_seconds()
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
        return Cost(seconds, peak / 1e6, children_cpu_seconds() - cpu_before, output.read())


def analyze(path, runs=2, options=("--json",)):
    """A cold run, which fills an empty cache, and then cached ones."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "tracekit", "analyze", str(path), *options]
        return [measure(command, TRACEKIT_CACHE_DIR=cache) for _ in range(runs)]


def best_of(path, rounds=3):
    runs = [analyze(path) for _ in range(rounds)]
    return [min(costs, key=lambda cost: cost.seconds) for costs in zip(*runs, strict=True)]


def repeated(work, run, megabytes, gzipped=False):
    folder = work / f"{run.name}-{megabytes}{'-gz' * gzipped}"
    if not folder.exists():
        inflate.repeat_run(discover([run]), folder, megabytes, gzipped=gzipped)
    return folder


def compare_with_hta(folder, target):
    cold, cached = best_of(folder)
    print(f"{folder.name}: cold {cold}; cached {cached}", flush=True)
    hta = measure([sys.executable, "-c", HTA, str(folder)])
    print(
        f"  HTA {hta}: {hta.seconds / cold.seconds:.1f} times our time (target {target}), "
        f"{hta.megabytes / cold.megabytes:.1f} times our memory (target 5); "
        f"cold is {cold.seconds / cached.seconds:.1f} times cached",
        flush=True,
    )


def against_hta(work, run):
    for gzipped in (False, True):
        compare_with_hta(repeated(work, run, 250, gzipped), target=22)


def eight_copies(work, trace):
    """The trace must state its rank, which is all that differs between the copies."""
    (source,) = discover([trace])
    folder = work / f"copies-of-{trace.name}"
    if not folder.exists():
        folder.mkdir(parents=True)
        with xopen(source, "rb") as file:
            text = file.read()
        for rank in range(8):
            place = b'"rank": %d, "world_size": 8' % rank
            own = re.sub(rb'"rank": \d+,\s*"world_size": \d+', place, text, count=1)
            (folder / f"rank{rank}.json").write_bytes(own)
    return folder


def copies_against_hta(work, trace):
    compare_with_hta(eight_copies(work, trace), target=13)


def start_up(_, __, rounds=20):
    ours, imports = [], []
    for _ in range(rounds):
        ours.append(analyze(SAMPLES / "ddp", runs=1, options=())[0].seconds)
        imports.append(measure([sys.executable, "-c", "import pandas, pyarrow"]).seconds)
    print(
        f"{min(ours):.2f} s against {min(imports):.2f} s: {min(ours) / min(imports):.2f} times (target 1.5)"
    )


def more_depth(work, _):
    """At each level an operator launches a kernel, calls the next level, and then another operator."""
    for depth in (2000, 5000, 20_000):
        trace = Handmade().steps(0, 40 * depth + 100)
        for level in range(depth):
            start, end = 10 * level + 1, 40 * depth - 30 * level
            trace.op("aten::f", start, end).kernel(start + 2, start + 8, start + 12)
            trace.op("aten::add", end - 8, end - 2)
        (work / "deep").mkdir(parents=True, exist_ok=True)
        print(f"{depth:,} deep: {analyze(trace.write(work / 'deep'), runs=1)[0]}")


def one_file(work, trace):
    print(f"5 GB: {analyze(repeated(work, trace, 5000), runs=1)[0]} (target under 2,000 MB)")


def more_events(work, run):
    small, large = (best_of(repeated(work, run, megabytes))[0] for megabytes in (25, 250))
    print(f"25 MB a rank: {small}; 250 MB: {large}; {large.seconds / small.seconds:.1f} times (target 12)")


def more_ranks(work, _):
    replicas = Replicas(microbatches=4, layers=1, steps=3)
    costs = []
    for ranks in (1024, 16_384):
        folder = work / f"simulated-{ranks}"
        if not folder.exists():
            replicas.write(folder, ranks)
        costs += analyze(folder, runs=1)
        top = json.loads(costs[-1].output)["findings"][0]
        found = f"{top['kind']} {top['ranks'][:4]}, {top['saving_us']:.0f} us"
        print(
            f"{ranks:,} ranks: {costs[-1]}. Rank {replicas.slow_rank(ranks)} is slow, and a fix saves "
            f"{replicas.saving_us:.0f} us. Found {found}.",
            flush=True,
        )
    small, large = costs
    print(
        f"16 times the ranks: {large.seconds / small.seconds:.1f} times the time (target 20), "
        f"{large.cpu_seconds / small.cpu_seconds:.1f} times the CPU time; target under 6,000 MB"
    )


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
    "copies": copies_against_hta,
    "start": start_up,
    "depth": more_depth,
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
    if arguments.source is None and arguments.benchmark not in ("ranks", "start", "depth"):
        parser.error(f"`{arguments.benchmark}` needs real traces as its source")
    compileall.compile_dir(Path(tracekit.__file__).parent, quiet=1)  # as an installation does
    BENCHMARKS[arguments.benchmark](arguments.work, arguments.source)
