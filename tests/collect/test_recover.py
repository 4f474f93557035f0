"""A recording outlives a killed `tracekit collect`, Ctrl-C, and an output folder that cannot take it."""

import errno
import json
import os
import signal
import subprocess
import sys
import time

import pytest

import tracekit
from tests.collect.support import (
    COLLECT,
    JOBS,
    PYTHON,
    QUIET,
    collect,
    manifest_of,
    one_each,
    staged,
    traces_in,
)
from tests.support.command import TRACEKIT, output_of
from tests.support.handmade import Handmade
from tests.support.processes import wait_for
from tracekit.read.collected import manifest_file, pack
from tracekit.read.collected.recover import recover
from tracekit.read.collected.staging import Staging
from tracekit.read.collected.staging_paths import staging_paths


def killed(publisher):
    publisher.staging.release()  # as the kernel does


def recovered(output):
    told = []
    recover(output, staging_paths(output), told.append)
    return told


def ranks_in(folder):
    listed = [file["path"] for rank in manifest_of(folder)["ranks"].values() for file in rank["files"]]
    assert [folder / path for path in listed] == [trace.path for trace in traces_in(folder)]
    return [trace.metadata["rank"] for trace in traces_in(folder)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_analyze_recovers_a_real_job(tmp_path):
    """The job ends after its collector, which it kills before its window begins."""
    script = f"""
import os, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.kill(os.getppid(), signal.SIGKILL)
sys.path.insert(0, {str(JOBS)!r})
import launched
launched.train(8)
"""
    command = [*COLLECT, "-o", "new/traces", "--", PYTHON, "-c", script]
    subprocess.run(command, cwd=tmp_path, env=os.environ | QUIET, capture_output=True, timeout=120)
    wait_for(lambda: list(tmp_path.glob(".tracekit-*/*.json")))
    done = subprocess.run([*TRACEKIT, "analyze", "new/traces"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Recovered 1 trace" in done.stderr
    (trace,) = traces_in(tmp_path / "new" / "traces")
    assert trace.iterations_by_step() == one_each(3, 4, 5)
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


def test_collect_recovers_the_run_before_it_and_moves_it_aside(tmp_path):
    killed(staged(tmp_path / "profilers", [0, 1], ended=1.0))
    assert "recovered 2 traces" in collect(tmp_path, "--", sys.executable, "-c", "").stderr
    (earlier,) = tmp_path.glob("profilers/earlier/*")
    assert ranks_in(earlier) == [0, 1]
    assert not list(tmp_path.glob(".tracekit-*"))


def test_a_live_collector_and_another_folders_are_left_alone(tmp_path):
    alive = staged(tmp_path / "out", [0], ended=1.0)
    killed(staged(tmp_path / "other", [0], ended=1.0))
    assert recovered(tmp_path / "out") == []
    assert len(list(tmp_path.glob(".tracekit-*"))) == 2
    assert alive.finish(0).files


def test_a_collector_on_another_host_must_have_been_silent(tmp_path, monkeypatch):
    publisher = staged(tmp_path / "out", [0])
    killed(publisher)
    monkeypatch.setattr("socket.gethostname", lambda: "the login node")
    assert recovered(tmp_path / "out") == []
    os.utime(publisher.staging.path / "owner", (0, time.time() - 1000))
    assert "recovered 1 trace" in recovered(tmp_path / "out")[0]


def test_ranks_that_are_still_running_keep_their_folder(tmp_path):
    publisher = staged(tmp_path / "out", [0])  # Its rank is this process.
    killed(publisher)
    assert "recovered 1 trace" in recovered(tmp_path / "out")[0]
    assert recovered(tmp_path / "out") == []
    assert publisher.staging.path.is_dir()
    assert ranks_in(tmp_path / "out") == [0]


@pytest.mark.parametrize("when", ["before moving", "before listing", "after listing"])
def test_a_kill_while_publishing_loses_and_doubles_nothing(tmp_path, monkeypatch, when):
    publisher = staged(tmp_path / "out", [0, 1], ended=1.0)
    apply_change = manifest_file.apply_change

    def die(*_):
        raise KeyboardInterrupt

    def die_on_files(home, change, **keywords):
        has_files = any(rank["files"] for rank in change["ranks"].values())
        if not has_files or when == "after listing":
            outline = apply_change(home, change, **keywords)
        return die() if has_files else outline

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(manifest_file, "apply_change", die_on_files)
        if when == "before moving":
            patch.setattr(Staging, "write_receipts", die)
        publisher.publish_ready()
    killed(publisher)
    recovered(tmp_path / "out")
    assert ranks_in(tmp_path / "out") == [0, 1]
    (record,) = manifest_of(tmp_path / "out")["collectors"].values()
    assert (record["exit_status"], record["recovered"]) == (-9, True)


def test_a_later_run_keeps_its_place(tmp_path):
    output = tmp_path / "out"
    for node in (0, 1):
        killed(staged(output, [node], "killed", ended=1.0))
    later = staged(output, [0], "later")
    later.finish(0)
    recovered(output)
    (earlier,) = output.glob("earlier/*")
    assert (manifest_of(output)["run_id"], ranks_in(output)) == ("later", [0])
    assert (manifest_of(earlier)["run_id"], ranks_in(earlier)) == ("killed", [0, 1])


def with_real_traces(output, **fields):
    """A collector whose two ranks have each left a trace with one step of 1,000 us."""
    publisher = staged(output, [0, 1], ended=1.0, **fields)
    publisher.staging.refresh()
    for window in publisher.staging.unpublished():
        trace = Handmade(window.rank, 2).steps(0, 1000).op("aten::mm", 0, 5).kernel(2, 5, 1000)
        trace.write(output.parent).rename(window.plain)
    return publisher


def steps_in(path):
    return tracekit.load(path).steps()[["rank", "duration_us"]].values.tolist()


BOTH_RANKS = [[0, 1000], [1, 1000]]


def fail(error):
    def failing(*_, **__):
        raise error

    return failing


def test_load_opens_what_a_killed_collector_left(tmp_path):
    killed(with_real_traces(tmp_path / "out"))
    assert steps_in(tmp_path / "out") == BOTH_RANKS
    assert ranks_in(tmp_path / "out") == [0, 1]
    assert os.listdir(tmp_path) == ["out"]


def test_reading_imports_nothing_of_collect(tmp_path):
    killed(with_real_traces(tmp_path / "out"))
    script = "import sys, tracekit; tracekit.load('out'); assert 'tracekit.collect' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=120)


def test_what_cannot_be_taken_over_is_read_where_it_lies(tmp_path, monkeypatch):
    """As on a read-only disk."""
    publisher = with_real_traces(tmp_path / "out")
    killed(publisher)
    monkeypatch.setattr("filelock.FileLock.acquire", fail(OSError(errno.EROFS, "Read-only file system")))
    with pytest.raises(tracekit.TracekitError, match="does not exist"):  # Its collector may be alive.
        tracekit.load(tmp_path / "out")
    os.utime(publisher.staging.path / "owner", (0, time.time() - 1000))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert steps_in(tmp_path / "out") == BOTH_RANKS
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("obstacle", ["file", "full disk", "bug"])
def test_traces_that_cannot_be_published_are_kept_until_they_can(tmp_path, monkeypatch, obstacle):
    output = tmp_path / "out"
    publisher = with_real_traces(output)
    with monkeypatch.context() as patch:
        if obstacle == "file":
            output.mkdir()
            (output / "iteration_4").write_text("mine")
        else:
            error = OSError(errno.ENOSPC, "No space") if obstacle == "full disk" else RuntimeError()
            patch.setattr(pack, "pack", fail(error))
        published = publisher.finish(3)
        publisher.staging.remove()
    assert (published.kept, published.files, published.why_nothing) == (2, {}, None)
    assert steps_in(publisher.staging.path) == BOTH_RANKS
    if obstacle == "file":
        assert steps_in(output) == BOTH_RANKS
        assert str(publisher.staging.path) in tracekit.load(output).warnings()["message"][0]
        assert (output / "iteration_4").read_text() == "mine"
        (output / "iteration_4").unlink()
    assert steps_in(output) == BOTH_RANKS
    assert ranks_in(output) == [0, 1]
    assert [record["exit_status"] for record in manifest_of(output)["collectors"].values()] == [3]
    assert os.listdir(tmp_path) == ["out"]


def test_an_obstacle_that_goes_while_the_job_runs_costs_nothing(tmp_path):
    (tmp_path / "iteration_4").touch()
    publisher = staged(tmp_path, [0, 1])
    publisher.publish_ready()
    (tmp_path / "iteration_4").unlink()
    assert publisher.finish(0).kept == 0
    assert ranks_in(tmp_path) == [0, 1]
    assert {rank["status"] for rank in manifest_of(tmp_path)["ranks"].values()} == {"complete"}


def test_ctrl_c_in_a_script_that_is_publishing_loses_nothing(tmp_path, monkeypatch):
    publisher = with_real_traces(tmp_path / "out")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pack, "pack", fail(KeyboardInterrupt()))
        publisher.finish(0)
    publisher.staging.remove()
    assert steps_in(tmp_path / "out") == BOTH_RANKS


def test_a_trace_that_its_rank_did_not_live_to_list_is_published(tmp_path):
    publisher = staged(tmp_path / "out", [0], ended=1.0, windows=[])
    next(publisher.staging.path.glob("*.additions")).write_text('{"spa')
    assert publisher.finish(-9).files
    assert ranks_in(tmp_path / "out") == [0]


# A rank with no torch. It leaves a window that is published only once the job has ended, and exits 7.
RANK = """
import os, pathlib
from tracekit_collectors.protocol.launch import STAGING_VARIABLE
from tracekit_collectors.protocol.status import Status
status = Status(os.environ[STAGING_VARIABLE], "2.0")
window = {"iteration": 4, "trained": True, "steps": [3], "spans": [], "metadata": {}}
status.add_window(window, lambda path: pathlib.Path(path).write_text('{"traceEvents": []}'))
status.fields.update(rank=0, world_size=1, job_key="key", steps=4, step_rule="optimizer", needed=4, calls={})
status.write()
raise SystemExit(7)
"""


def test_collect_says_where_it_kept_a_trace_and_ends_as_the_job_did(tmp_path):
    (tmp_path / "profilers").mkdir()
    (tmp_path / "profilers" / "iteration_4").touch()
    done = collect(tmp_path, "--no-analyze", "--", sys.executable, "-c", RANK)
    (kept,) = tmp_path.glob(".tracekit-*/*.json.gz")
    assert done.returncode == 7
    assert f"kept 1 trace in {kept.parent}" in done.stderr
    assert "nothing was captured" not in done.stderr


def test_ctrl_c_while_collect_publishes_lets_it_finish(tmp_path):
    (tmp_path / "profilers").mkdir()
    lock = tmp_path / "profilers" / ".tracekit.lock"
    lock.touch()  # It holds the publishing up.
    command = [*COLLECT, "--", sys.executable, "-c", RANK]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, start_new_session=True) as process:
        wait_for(lambda: list(tmp_path.glob(".tracekit-*/exit-status")))
        os.killpg(process.pid, signal.SIGINT)
        lock.unlink(missing_ok=True)
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, b"Traceback" in errors) == (7, False)
    assert ranks_in(tmp_path / "profilers") == [0]


@pytest.mark.parametrize("word", ["all", "ALL"])
def test_all_ranks_can_be_asked_for(tmp_path, word):
    killed(with_real_traces(tmp_path / "out"))
    report = json.loads(output_of("analyze", str(tmp_path / "out"), "--json", "--ranks", word))
    assert [row["rank"] for row in report["ranks"]] == [0, 1]
