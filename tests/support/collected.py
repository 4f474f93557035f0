"""The examples, really collected on gloo, as session fixtures. Each gives a folder: read it, never write.

A run is made when a test first asks for it, and takes some seconds.
"""

import os
import pickle
import subprocess
import sys

import pytest
from filelock import FileLock

from tests.support.command import TRACEKIT
from tests.support.places import ROOT

SCHEDULES = ["GPipe", "1F1B", "Interleaved1F1B", "LoopedBFS", "InterleavedZeroBubble"]
SLOW_RANK, SLOW_MS = 1, 150
TORCHRUN = "-m torch.distributed.run --standalone --nproc-per-node"
FORKING = "-m tests.support.forking"


def collect_example(folder, example, ranks=2, options="", launcher=FORKING):
    """Run `tracekit collect` on "script.py ARGUMENTS", under `launcher` unless `ranks` is None."""
    launcher = f"{launcher} {ranks}" if ranks else ""
    collect = [*TRACEKIT, "collect", "-o", str(folder), "--no-analyze", *options.split()]
    command = [*collect, "--", sys.executable, *f"{launcher} examples/{example}".split()]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=240)
    if done.returncode or not list(folder.glob("iteration_*/*.json.gz")):
        raise RuntimeError(f"collecting {example} failed:\n{done.stdout}\n{done.stderr}")
    return folder


def collect_schedules(folder, schedules, arguments="", ranks=2):
    """One launch with one window of two steps for each schedule. Returns each schedule's folder."""
    example = f"pipeline.py --steps 5 {arguments} --schedule {' '.join(schedules)}"
    collect_example(folder, example, ranks, f"--wait 2 --warmup 1 --active 2 --repeat {len(schedules)}")
    windows = sorted(folder.glob("iteration_*"), key=lambda window: int(window.name.split("_")[1]))
    return dict(zip(schedules, windows, strict=True))


def collected_once(collect):
    """A session fixture whose folder `collect` fills, once for all of pytest-xdist's workers."""

    @pytest.fixture(scope="session", name=collect.__name__)
    def fixture(tmp_path_factory):
        own = tmp_path_factory.getbasetemp()
        shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
        result = shared / f"{collect.__name__}.pickle"
        with FileLock(result.with_suffix(".lock")):
            if not result.exists():
                result.write_bytes(pickle.dumps(collect(tmp_path_factory.mktemp(collect.__name__))))
        return pickle.loads(result.read_bytes())

    return fixture


@collected_once
def ddp_run(folder):
    """Two ranks under torchrun, steps 3 to 5. Rank 0 saves a checkpoint in step 4."""
    return collect_example(folder, "ddp.py --steps 7 --save-every 4", launcher=TORCHRUN)


@collected_once
def slow_rank_run(folder):
    """DDP on two ranks; SLOW_RANK sleeps for SLOW_MS in each step, under `augment_batch`."""
    example = f"ddp.py --steps 7 --batch 64 --slow-rank {SLOW_RANK} --slow-ms {SLOW_MS}"
    return collect_example(folder, example)


@collected_once
def dispatch_bound_run(folder):
    """Two ranks, eight sharded and eight replicated layers."""
    return collect_example(folder, "dispatch_bound.py --steps 7", None)


@collected_once
def fsdp_run(folder):
    """Two ranks; a step has 225 ms of compute and nine collectives, each behind a sleep of 10 ms."""
    return collect_example(folder, "fsdp_overlap.py --steps 6")


@collected_once
def zero_run(folder):
    return collect_example(folder, "zero.py --steps 7")


@collected_once
def no_optimizer_run(folder):
    return collect_example(folder, "zero.py --steps 7 --mode forward-backward")


@collected_once
def pipeline_runs(folder):
    """A folder for each of SCHEDULES: two ranks, four microbatches; the last three have four stages."""
    return collect_schedules(folder, SCHEDULES)


@collected_once
def mesh_run(folder):
    """Eight ranks, 1F1B in bf16; rank = 4 * dp + 2 * pp + tp."""
    arguments = "--dp 2 --tp 2 --dtype bf16 --width 32 --batch 8"
    return collect_schedules(folder, ["1F1B"], arguments, ranks=8)["1F1B"]
