"""The whole command, around real launchers."""

import os
import subprocess

import pytest

from tests.collect.support import (
    COLLECT,
    JOBS,
    PYTHON,
    QUIET,
    collect,
    manifest_of,
    one_each,
    traces_in,
)
from tests.support.processes import free_port

SCRIPT = JOBS / "launched.py"


def torchrun(port, *options):
    return [
        PYTHON,
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
        *options,
    ]


def test_one_collect_a_node_with_stop(tmp_path):
    port = free_port()
    command = [*COLLECT, "--run-id=shared", "--stop", "--no-analyze", "--", *torchrun(port, "--nnodes=2")]
    nodes = [
        subprocess.Popen(
            [*command, f"--node-rank={node}", SCRIPT, "torchrun", "1000000"],
            cwd=tmp_path,
            env=os.environ | QUIET,
        )
        for node in range(2)
    ]
    try:
        assert [node.wait(240) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    traces = traces_in(tmp_path / "profilers")
    assert [(t.metadata["run_id"], t.metadata["rank"]) for t in traces] == [("shared", 0), ("shared", 1)]
    manifest = manifest_of(tmp_path / "profilers")
    assert [rank["status"] for rank in manifest["ranks"].values()] == ["complete"] * 2
    assert [collector["exit_status"] for collector in manifest["collectors"].values()] == [0, 0]
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["iteration_6", "live", "manifest.json"]


def test_a_restart_is_a_run_of_its_own(tmp_path):
    done = collect(
        tmp_path, "--no-analyze", "--", *torchrun(free_port(), "--max-restarts=1"), SCRIPT, "restart", 8
    )
    assert done.returncode == 0, done.stderr
    (first,), (second,) = traces_in(tmp_path / "profilers"), traces_in(tmp_path / "profilers" / "job_2")
    assert first.metadata["partial_step"] == 5
    assert second.iterations_by_step() == one_each(3, 4, 5)
    assert "analyze profilers/iteration_*\ntracekit: next: tracekit analyze profilers/job_2\n" in done.stderr


def test_spawn_as_a_module_under_a_shell_ends_with_a_verdict(tmp_path):
    (tmp_path / "my traces").mkdir()
    script = 'rm -r "my traces" && cd "$1" && "$0" -m launched spawn 8; exit 7'
    done = collect(tmp_path, "-o", "my traces", "--", "sh", "-c", script, PYTHON, JOBS)
    assert done.returncode == 7, done.stderr
    assert [trace.iterations_by_step() for trace in traces_in(tmp_path / "my traces")] == [
        one_each(3, 4, 5)
    ] * 2
    assert done.stdout.startswith("The job failed with exit status 7") and "\nStep " in done.stdout
    assert done.stderr.endswith("next: tracekit analyze 'my traces'\n")


def test_under_pytest(tmp_path):
    (tmp_path / "test_job.py").write_text("from launched import train\n\ndef test_job():\n    train(5)\n")
    environment = {"PYTHONPATH": str(JOBS), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = collect(tmp_path, "--no-analyze", PYTHON, "-m", "pytest", "-q", environment=environment)
    assert done.returncode == 0, done.stdout
    assert traces_in(tmp_path / "profilers")[0].iterations_by_step() == {3: [3], 4: [4], 5: []}


def test_an_annotation_may_reach_from_one_window_into_the_next(tmp_path):
    """Left open, it corrupts the heap, which shows only when the interpreter exits for real."""
    command = [PYTHON, "-c", "import profiling; profiling.long_annotation()"]
    environment = {"PYTHONPATH": str(JOBS), "MALLOC_PERTURB_": "165"}
    done = collect(
        tmp_path, "--no-analyze", "--wait=1", "--active=2", "--repeat=2", *command, environment=environment
    )
    assert done.returncode == 0, done.stderr
    assert [t.iterations_by_step() for t in traces_in(tmp_path / "profilers")] == [
        one_each(2, 3),
        one_each(6, 7),
    ]


def test_a_job_without_steps_is_explained(tmp_path):
    done = collect(tmp_path, "--", PYTHON, SCRIPT, "alone", 0)
    assert done.returncode == 0
    assert "nothing was captured: saw 0 steps" in done.stderr and "--step-on forward" in done.stderr


@pytest.mark.skipif(not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd"))), reason="needs a GPU")
def test_cuda_activity_and_sync_events(tmp_path):
    if subprocess.run([PYTHON, "-c", "import torch; assert torch.cuda.is_available()"]).returncode:
        pytest.skip("this torch cannot use the GPU")
    done = collect(tmp_path, "--no-analyze", "--repeat=2", "--", PYTHON, SCRIPT, "cuda", 30)
    assert done.returncode == 0, done.stderr
    first, second = traces_in(tmp_path / "profilers")
    assert first.iterations_by_step() == one_each(3, 4, 5)
    for trace in (first, second):
        categories = {event["cat"] for event in trace.events}
        assert {"kernel", "cuda_runtime"} <= categories
        assert "cuda_sync" in categories or os.path.exists("/dev/kfd")
