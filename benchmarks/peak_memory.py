"""Is the peak right, are its parts, and is the peak that `whatif` predicts?

    python -m benchmarks.peak_memory WORK_FOLDER [--only SET...]

The jobs are real, on the CPU, and need transformers, PEFT, DeepSpeed and Linux. The independent measure of a
peak is Linux's high-water mark of resident memory, in a run without tracekit. What the folder already holds
is reused. Memory does not depend on how busy the cores are. Exits 1 if a target is missed.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

import tracekit
from benchmarks.workloads import memory_jobs
from benchmarks.workloads.memory_jobs import Job

PART_TOLERANCE, PEAK_TOLERANCE, PREDICTION_TOLERANCE = 0.01, 0.05, 0.10
PREDICTIONS_RIGHT = 0.9
TIMEOUT_S = 120
MIB = 2**20

GPT2, CHECKPOINTED = Job("gpt2", 4), Job("llama", 4, recompute=True)
DDP = Job("wide_llama", 2, ranks=2, parallel="ddp")
FSDP2, ZERO = replace(DDP, parallel="fsdp2"), replace(DDP, parallel="zero")
LORA, T5, MIXED = Job("lora", 4), Job("t5", 4), Job("llama", 4, autocast=True)
ACCUMULATING = Job("gpt2", 2, ranks=2, parallel="ddp", accumulation=2)
# Each is a job, the options of `whatif`, and the settings of the rerun. Each set was fixed before it was run.
CHANGES = {
    "first": [
        (GPT2, {"batch_scale": 2}, {"batch": 8}),
        (GPT2, {"recompute": "on"}, {"recompute": True}),
        (CHECKPOINTED, {"recompute": "off"}, {"recompute": False}),
        (CHECKPOINTED, {"batch_scale": 3}, {"batch": 12}),
        (Job("bert", 8, autocast=True), {"batch_scale": 0.5}, {"batch": 4}),
        (Job("resnet", 16), {"batch_scale": 2}, {"batch": 32}),
        (Job("vit", 6), {"recompute": "on", "batch_scale": 2}, {"recompute": True, "batch": 12}),
        (DDP, {"shard": "optimizer"}, {"parallel": "zero"}),
        (DDP, {"shard": "all"}, {"parallel": "fsdp2"}),
        (FSDP2, {"keep_unsharded": True}, {"parallel": "fsdp2_unsharded"}),
    ],
    "second": [
        (LORA, {"batch_scale": 2}, {"batch": 8}),
        (LORA, {"recompute": "on"}, {"recompute": True}),
        (T5, {"recompute": "on"}, {"recompute": True}),
        (T5, {"batch_scale": 0.25}, {"batch": 1}),
        (MIXED, {"recompute": "on"}, {"recompute": True}),
        (Job("vit", 12, recompute=True), {"recompute": "off"}, {"recompute": False}),
        (FSDP2, {"data_parallel": 4}, {"ranks": 4}),
        (FSDP2, {"batch_scale": 4}, {"batch": 8}),
        (DDP, {"shard": "all", "data_parallel": 4}, {"parallel": "fsdp2", "ranks": 4}),
        (ACCUMULATING, {"shard": "all", "recompute": "on"}, {"parallel": "fsdp2", "recompute": True}),
    ],
}
# The copies of the float32 model that all ranks hold together: parameters, gradients and optimizer state.
# In DeepSpeed's first two stages, the state has a master copy beside Adam's two.
COPIES = {
    DDP: (2, 2, 4),
    FSDP2: (1, 1, 2),
    ZERO: (2, 2, 2),
    replace(DDP, parallel="deepspeed1"): (2, 1, 3),
    replace(DDP, parallel="deepspeed2"): (2, 1, 3),
    replace(DDP, parallel="deepspeed3"): (1, 1, 2),
}
PARTS = ("parameters_bytes", "gradients_bytes", "optimizer_state_bytes")


def _rank(work, job, rank, store, folder):
    with (folder / f"{work.__name__}{rank}.log").open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    memory_jobs.join(job, rank, store)
    work(job, rank, folder)
    if job.parallel:
        torch.distributed.barrier()
    (folder / f"{work.__name__}{rank}.done").touch()


def record(job, _rank, folder):
    with tracekit.profile(folder / "traces", wait=1, warmup=1, active=1):
        step = memory_jobs.step_of(job)
        for _ in range(6):
            step()


def measure(job, rank, folder):
    (folder / f"resident{rank}.json").write_text(json.dumps(memory_jobs.resident_peak(job)))


def ran(work, job, base):
    """The job's folder, once its ranks have done this work. They are forked, to spare the imports."""
    folder = base / job.label
    folder.mkdir(parents=True, exist_ok=True)
    done = [folder / f"{work.__name__}{rank}.done" for rank in range(job.ranks)]
    if not all(map(Path.exists, done)):
        if job.parallel.startswith("deepspeed"):
            os.environ["DS_ACCELERATOR"] = "cpu"
            import deepspeed  # noqa: F401
        with torch.device("meta"):
            memory_jobs.build(job.model)
        with tempfile.TemporaryDirectory() as scratch:
            fork = multiprocessing.get_context("fork")
            ranks = [
                fork.Process(target=_rank, args=(work, job, rank, f"{scratch}/store", folder))
                for rank in range(job.ranks)
            ]
            for process in ranks:
                process.start()
            for process in ranks:
                process.join(TIMEOUT_S)
                process.kill()
    if not all(map(Path.exists, done)):
        sys.exit(f"A rank failed or hangs; see the logs in {folder}")
    return folder


def recorded(job, base):
    return tracekit.load(ran(record, job, base) / "traces", jobs=1, cache=False)


def resident(job, base):
    return max(json.loads(path.read_text()) for path in ran(measure, job, base).glob("resident*.json"))


def line(name, ours, theirs, tolerance, extra=""):
    is_right = abs(ours - theirs) <= tolerance * theirs
    error = f"{ours / theirs - 1:+.1%}" if theirs else ""
    figures = f"{ours / MIB:8.1f} {theirs / MIB:8.1f} MiB {error:>7} {extra}"
    print(f"{'ok  ' if is_right else 'MISS'} {name:<76} {figures}", flush=True)
    return is_right


def parts_are_right(base):
    """In the optimizer's step, and summed over the ranks, since ZeRO divides whole parameters."""
    with torch.device("meta"):
        model_bytes = 4 * sum(one.numel() for one in memory_jobs.build(DDP.model)[0].parameters())
    right = []
    for job, copies in COPIES.items():
        levels = recorded(job, base).memory()
        held = levels.groupby("rank").last()
        if job.parallel in ("deepspeed1", "deepspeed2"):  # They free the gradients before the step ends.
            held = levels.loc[levels.groupby("rank")["temporaries_bytes"].idxmax()]
        right += [
            line(f"{job.parallel}: {part}", held[part].sum(), count * model_bytes, PART_TOLERANCE)
            for part, count in zip(PARTS, copies, strict=True)
        ]
    print(f"{sum(right)} of {len(right)} parts are within {PART_TOLERANCE:.0%} of arithmetic.\n")
    return all(right)


def changes_are_right(changes, base):
    runs = {job: recorded(job, base) for job, _, _ in changes}
    peaks = [
        line(
            f"peak of {job.label}",
            run.memory_peaks()["peak_bytes"].max(),
            resident(job, base),
            PEAK_TOLERANCE,
        )
        for job, run in runs.items()
    ]
    print(f"{sum(peaks)} of {len(peaks)} peaks are within {PEAK_TOLERANCE:.0%} of Linux's.\n")
    right = []
    for job, options, settings in changes:
        row, real = runs[job].whatif(**options).iloc[0], resident(replace(job, **settings), base)
        moved = f"(it moved by {real / resident(job, base) - 1:+.0%})"
        right.append(
            line(
                f"{job.label} {row['change']}", row["predicted_peak_bytes"], real, PREDICTION_TOLERANCE, moved
            )
        )
    print(f"{sum(right)} of {len(right)} predictions are within {PREDICTION_TOLERANCE:.0%} of the rerun.\n")
    return all(peaks) and sum(right) >= PREDICTIONS_RIGHT * len(right)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=["parts", *CHANGES], default=["parts", *CHANGES])
    args = parser.parse_args()
    results = [
        parts_are_right(args.work) if name == "parts" else changes_are_right(CHANGES[name], args.work)
        for name in args.only
    ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
