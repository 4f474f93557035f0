"""Runs a `Script` as a command, which takes its fields as JSON. The ranks are forked."""

import json
import multiprocessing
import sys
import tempfile
from pathlib import Path

import torch.utils.checkpoint
import transformers.modeling_utils

from benchmarks.workloads.script import Script

STEPS = 1000  # The caller ends the job.


def run_rank(rank, script, train, scratch):
    script.set_up(rank, scratch)
    train(script, STEPS, scratch, step_ended=lambda: None)


if __name__ == "__main__":
    # A launch that is forked has transformers loaded already. This gives it what a new import would.
    transformers.modeling_utils.checkpoint = torch.utils.checkpoint.checkpoint
    script, scratch = Script(**json.loads(sys.argv[1])), Path(tempfile.mkdtemp())
    process, train = multiprocessing.get_context("fork").Process, script.loaded()
    ranks = [process(target=run_rank, args=(rank, script, train, scratch)) for rank in range(script.ranks)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    sys.exit(any(rank.exitcode for rank in ranks))
