"""The command line and the result line that all jobs share."""

import argparse
import json
import os
import statistics
import time

import torch
import torch.distributed as dist

clock = time.perf_counter


class Run:
    """A job's options, and the losses and step times that it reports."""

    def __init__(self, steps, fixed, fixes):
        self.steps = steps
        self.fixed = fixed
        self.fixes = fixes
        self.losses = []
        self.seconds = []
        self.last = clock()

    def fix(self, name):
        """Whether the fault of this name is switched off."""
        return self.fixed or name in self.fixes

    def record(self, loss):
        """Ends a step, whose loss is a Python number."""
        now = clock()
        self.seconds.append(now - self.last)
        self.losses.append(loss)
        self.last = now


def main(*jobs, faults=None):
    """Runs the job named on the command line. `faults` maps a job to the names that --fix accepts."""
    by_name = {job.__name__: job for job in jobs}
    parser = argparse.ArgumentParser()
    parser.add_argument("job", choices=by_name)
    parser.add_argument("--fixed", action="store_true", help="run the twin without any fault")
    parser.add_argument("--fix", default="", metavar="NAME[,NAME]", help="switch off single faults")
    parser.add_argument("--steps", type=int, default=14)
    args = parser.parse_args()
    fixes = {name for name in args.fix.split(",") if name}
    unknown = fixes - set((faults or {}).get(args.job, ()))
    if unknown:
        parser.error(f"{args.job} has no fault named {', '.join(sorted(unknown))}")

    torch.set_num_threads(1)
    torch.manual_seed(0)
    run = Run(args.steps, args.fixed, fixes)
    by_name[args.job](run)
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()
    if os.environ.get("RANK", "0") == "0":
        median = statistics.median(run.seconds[len(run.seconds) // 2 :])
        print(json.dumps({"job": args.job, "median_step_ms": round(1000 * median, 2), "losses": run.losses}))
