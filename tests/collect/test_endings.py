"""Real gloo jobs that fail: after a pause that is longer than the watchdog allows, or by a crash."""

import subprocess
import sys

import pytest

from tests.collect.support import JOBS, PYTHON, collect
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
if rank == 1:
    os._exit(3)  # On busy cores Python's own exit takes so long that it would be a second pause.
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


def line_of(fault):
    lines = (JOBS / "crashing.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {fault}"))


def crash_in(folder, kind="crash"):
    report = json_of("analyze", folder)
    crash = report["findings"][0]
    assert (crash["kind"], crash["ranks"], crash["saving_us"]) == (kind, [1], None)
    assert crash["title"] in report["verdict"]
    return crash


@pytest.mark.parametrize(
    ("fault", "step", "says"),
    [
        ("bad_value", 8, "raised ValueError"),
        ("bad_row", 1, "raised KeyError"),
    ],
)
def test_the_rank_that_raised_is_named_with_its_line_and_without_its_message(job, fault, step, says):
    ended = job("crashing_job", fault=fault, fault_step=step, expect=1)
    crash = crash_in(ended.output)
    assert crash["title"] == f"Rank 1 failed first: it {says} at crashing.py:{line_of(fault)}"
    assert crash["sites"][0]["line"] == line_of(fault)
    files = [path for path in ended.output.rglob("*") if path.is_file()]
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


def test_the_rank_that_ran_out_of_memory_is_told_from_its_peers(job):
    ran_out = crash_in(job("crashing_job", fault="too_large", fault_step=0, expect=1).output, "out_of_memory")
    assert ran_out["title"].startswith("Rank 1 ran out of host memory")
    assert ran_out["sites"][0]["line"] == line_of("too_large")


def test_spawn_passes_on_the_signal(job):
    ended = job("crashing_job", fault="killed", fault_step=1, expect=1)
    assert crash_in(ended.output)["title"] == "Rank 1 failed first: it was killed by SIGKILL"


def test_torchrun_passes_on_the_signal(tmp_path):
    torchrun = [PYTHON, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2]
    ended = collect(tmp_path, "--", *torchrun, JOBS / "crashing.py", "killed", start_new_session=True)
    assert ended.returncode == 1, ended.stderr
    assert "Rank 1 failed first: it was killed by SIGKILL." in " ".join(ended.stdout.split())
    assert "exit status 1" not in ended.stdout and crash_in(tmp_path / "profilers")["cause"] == "signal"


def test_an_uncaught_exception_is_seen_and_reaches_the_scripts_own_hook(tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys, torch, traceback\n"
        "sys.excepthook = lambda _, error, frames: print('hook', len(traceback.extract_tb(frames)))\n"
        "torch.ones(1, requires_grad=True).sum().backward()\n"
        "1 / 0\n"
    )
    ended = collect(tmp_path, "--", PYTHON, "train.py")
    assert ended.returncode == 1 and ended.stdout.startswith("hook 1\n")
    assert "The training process raised ZeroDivisionError at train.py:4." in " ".join(ended.stdout.split())


@pytest.mark.parametrize(("in_child", "ranks"), [(False, [0]), (True, [])], ids=["alone", "rank unknown"])
def test_a_crash_before_the_first_pass_has_its_line(job, in_child, ranks):
    (crash,) = json_of("analyze", job("failing_early", in_child=in_child, expect=1).output)["findings"]
    assert crash["title"].endswith(f"raised ValueError at crashing.py:{line_of('bad_value')}")
    assert crash["ranks"] == ranks
