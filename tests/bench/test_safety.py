"""A trial changes no checkpoint, joins no tracker and leaves no process, whatever the job does."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.bench.conftest import JOBS
from tests.support.command import TRACEKIT, cli
from tests.support.processes import gone, wait_for
from tracekit.bench.collecting import collect_safely
from tracekit.bench.plan import Settings, Variant
from tracekit_collectors.protocol.options import Options

ROUTES = """torch_save new_file through_link torchscript numpy as_json make_folder rmtree unlink rename copy
truncate shell_rm shell_cp shell_mv into_open_file pickled by_descriptor atomically with_notes_first in_thread
in_child distributed_checkpoint relink rm_by_its_path redirection archive find database""".split()  # noqa: SIM905


def contents(folder):
    return {path: (path.resolve(), path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


@pytest.fixture
def out(tmp_path):
    """A folder with checkpoints, which must be the same after the test, byte for byte."""
    folder = tmp_path / "out"
    (folder / "old").mkdir(parents=True)
    for name in ("model.pt", "old/model.pt", "config.json", "train.log"):
        (folder / name).write_text(f"the user's {name}")
    (tmp_path / "link.pt").symlink_to(folder / "model.pt")
    (folder / "current").symlink_to("old")
    before = contents(folder)
    yield folder
    assert contents(folder) == before


@pytest.mark.parametrize("route", ROUTES)
def test_a_job_that_saves_in_every_step_is_ended_before_it_does(bench, out, route):
    (result,) = bench("saving.py", f"{route} 1").results
    assert "after 1 step, as it was about to" in result.problem
    assert re.search(r" out\b", result.problem)
    assert "too few steps" in result.problem


def test_a_save_before_the_first_step_is_named_with_its_line(bench, out):
    (result,) = bench("saving.py", "rmtree first").results
    lines = (JOBS / "saving.py").read_text().splitlines()
    line = 1 + next(index for index, text in enumerate(lines) if "rmtree(" in text)
    assert f"before its first step, as it was about to remove out/old (saving.py:{line})" in result.problem


def test_no_handler_saves_as_the_trial_is_ended(bench, out):
    assert bench("saving.py", "torch_save ending").results[0].step_us


def test_steps_before_a_later_save_are_compared(bench, out):
    measured = bench("saving.py", "torch_save 50", "torch_save 6", most_rounds=2)
    assert [result.launches for result in measured.results] == [2, 2]
    assert measured.steps == 6
    assert "since B then is about to write out/model.pt" in measured.notes[0]


def test_logs_and_temporary_files_do_not_end_a_trial(bench, out, tmp_path):
    assert bench("saving.py", "harmless 1").results[0].problem is None
    assert (tmp_path / "train.log").read_text() == "step\n" * 7
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link.pt", "out", "train.log"]


def test_writable_lifts_the_guard(bench, tmp_path):
    (tmp_path / "out").mkdir()
    assert bench("saving.py", "torch_save 1", writable=[tmp_path / "out"]).results[0].problem is None
    assert (tmp_path / "out/model.pt").exists()


def test_the_launch_that_profiles_is_guarded_too(forked, out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = Variant("A", [sys.executable, str(JOBS / "saving.py"), "torch_save", "7"])
    collected = collect_safely(job, tmp_path / "traces", Options(inspect=False), Settings(), print, forked)
    assert collected.problem is None
    assert list(collected.folders[0].glob("iteration_*/rank0*"))


def test_the_shell_is_guarded_and_keeps_the_collector_on_its_path(out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = (
        "mkdir -p out/a/b && rm -r out/old",
        f"""PYTHONPATH=. {sys.executable} -c 'open("out/model.pt", "wb")'""",
    )
    status, printed, _ = cli("bench", "--json", *commands)
    first, second = json.loads(printed)["results"]
    assert status == 0
    assert "about to remove out/old" in first["problem"]
    assert "about to write out/model.pt" in second["problem"]


def test_python_without_the_collector_is_ended_before_it_trains(out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = cli("bench", f"{sys.executable} -E {JOBS / 'saving.py'} torch_save 1", "true").out
    assert "without tracekit's collector" in " ".join(printed.split())


def test_trackers_are_off_whatever_the_script_asks_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_RUN_ID", "the user's")
    (tmp_path / "wandb.py").write_text("def init(project=None, mode=None):\n    return mode\n")
    (tmp_path / "job.py").write_text(
        "import os, wandb\n"
        "seen = wandb.init(mode='online'), wandb.init('p', 'offline'), os.getenv('MLFLOW_RUN_ID')\n"
        "print(*seen, os.environ['WANDB_MODE'], file=open('seen.txt', 'w'))\n"
    )
    cli("bench", f"{sys.executable} job.py", "true")
    assert (tmp_path / "seen.txt").read_text().split() == ["disabled", "disabled", "None", "disabled"]


def test_failures_are_results_and_leave_no_process(bench, tmp_path):
    results = bench("trouble.py", "none", "crash", "memory", "killed", "short", "none").results
    (hung,) = bench("trouble.py", "hang", hang_after_s=2).results
    assert [result.problem for result in (results[0], results[-1])] == [None, None]
    assert results[1].problem == "It crashed after 2 steps, with exit status 1: KeyError: 'batch'"
    assert results[2].problem.startswith("It ran out of memory after 2 steps")
    assert "SIGKILL" in results[3].problem
    assert "ended after 2 steps, which is too few" in results[4].problem
    assert hung.problem.startswith("It hung")
    assert all(gone(int(pid)) for pid in (tmp_path / "pids.txt").read_text().split())


def test_ctrl_c_prints_what_is_known_and_reaches_no_handler_of_the_job(tmp_path):
    waiting = "trap 'echo > trapped' INT TERM; sleep 600 & echo $! > pid.part; /bin/mv pid.part pid.txt; wait"
    process = subprocess.Popen(
        [*TRACEKIT, "bench", "--json", "exit 3", waiting],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for((tmp_path / "pid.txt").exists)
    os.killpg(process.pid, signal.SIGINT)
    printed = json.loads(process.communicate(timeout=90)[0])
    assert process.returncode == -signal.SIGINT
    assert printed["interrupted"]
    assert "exit status 3" in printed["results"][0]["problem"]
    assert gone(int((tmp_path / "pid.txt").read_text()))
    assert not (tmp_path / "trapped").exists()
