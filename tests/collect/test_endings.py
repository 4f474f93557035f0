"""A real gloo job that pauses for longer than the watchdog allows, goes on, and then fails."""

import subprocess
import sys

from tests.collect.watching import json_of
from tests.support.command import TRACEKIT

SCRIPT = """
import json, os, sys, time
import torch, torch.distributed as dist

def is_reported(rank):
    try:
        report = json.load(open(f"profilers/live/rank{rank}/stall"))
    except OSError:
        return False
    return report["complete"] and report["still_s"]

def upload():
    while not (is_reported(0) and is_reported(1)): time.sleep(0.2)

rank = int(os.fork() == 0)
dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
weight = torch.ones(4, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
for step in range(8):
    time.sleep(0.1 * rank)
    weight.sum().backward()
    dist.all_reduce(weight.grad)
    optimizer.step()
if rank == 1:
    upload()
dist.barrier()
if rank == 0:
    os.wait()
sys.exit(3)
"""


def test_a_job_that_fails_after_a_pause_did_not_hang(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [*TRACEKIT, "collect", "--hang-after", "2", "--", sys.executable, "train.py"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 3, ended.stderr
    assert ended.stdout.startswith("The job failed with exit status 3 after 8 steps.")
    report = json_of("analyze", tmp_path / "profilers")
    assert "and then went on. Rank 1 was in train.py:13." in report["verdict"]
    kinds = {finding["kind"] for finding in report["findings"]}
    assert kinds and "hang" not in kinds
