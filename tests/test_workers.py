import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import distributed
import psutil
import pytest

import tracekit
from tests.read import tasks
from tests.read.traces import assert_same
from tests.support.places import ODD, ROOT, SAMPLES
from tests.support.processes import gone, wait_for
from tracekit.errors import TracekitError
from tracekit.read.limits import NotATrace
from tracekit.read.reader import read_trace
from tracekit.report.json_report import report
from tracekit.workers import cluster, local, map_files
from tracekit.workers.resources import default_jobs

GIB = 2**30


@pytest.fixture
def paths(tmp_path):
    return [tmp_path / str(number) for number in range(8)]


def test_little_work_starts_no_process(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_PATIENCE_S", 600)
    monkeypatch.setattr(local, "Worker", None)
    seen = []
    names = ["a", "bad", "bad other"]
    results = map_files(
        tasks.shout, [tmp_path / n for n in names], jobs=2, progress=lambda *p: seen.append(p)
    )
    assert results[0] == "A" and [type(result) for result in results[1:]] == [TracekitError, NotATrace]
    assert seen == [(0, 3), (1, 3), (2, 3), (3, 3)]
    assert map_files(tasks.shout, []) == []
    with pytest.raises(TracekitError, match="--jobs"):
        map_files(tasks.shout, [], jobs=0)


@pytest.mark.parametrize("jobs", [2, 5])
def test_workers_share_the_files_when_called_from_a_thread(paths, jobs):
    paths[1] = paths[1].with_name("bad other")
    before = psutil.Process().children()
    with ThreadPoolExecutor(1) as pool:
        function = partial(tasks.in_a_worker, os.getpid(), "work")
        results = pool.submit(map_files, function, paths, jobs=jobs).result()
    assert isinstance(results.pop(1), NotATrace)
    assert [name for name, _ in results] == list("0234567")
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        ("die", TracekitError, r"died \(signal 9\) while reading .*1"),
        ("bug", RuntimeError, "KeyError: 'a bug'"),
    ],
)
def test_a_failing_worker(paths, action, error, message):
    with pytest.raises(error, match=message):
        map_files(partial(tasks.in_a_worker, os.getpid(), action), paths, jobs=2)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_a_script_without_a_main_guard(tmp_path, ending):
    (tmp_path / "script.py").write_text(
        "import functools, os, pathlib, signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"sys.path.insert(0, {str(ROOT)!r})\n"
        "from tests.read import tasks\n"
        "from tracekit.workers import map_files\n"
        "print('started', flush=True)\n"
        "function = functools.partial(tasks.in_a_worker, os.getpid(), 'hang')\n"
        "map_files(function, [pathlib.Path(name) for name in 'ab'], jobs=2)\n"
    )
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, stdout=subprocess.PIPE) as script:
        try:
            wait_for((tmp_path / "worker").exists)
            worker = int((tmp_path / "worker").read_text())
            script.send_signal(ending)
            assert script.communicate(timeout=60)[0] == b"started\n"
        finally:
            script.kill()
    wait_for(lambda: gone(worker))


def test_large_files_go_to_threads_which_ctrl_c_stops(paths, monkeypatch):
    monkeypatch.setattr(local, "text_bytes", lambda path: GIB)
    monkeypatch.setattr(local, "reader_in_use", lambda: "C")
    both = threading.Barrier(2, timeout=60)
    assert len(set(map_files(lambda path: (both.wait(), threading.get_ident())[1], paths, jobs=2))) == 2

    caller, endings = threading.get_ident(), []

    def interrupted(path):
        try:
            both.wait()
            wait_for(lambda: threading.get_ident() == caller)
        except BaseException as ending:
            endings.append(type(ending).__name__)
            raise
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        map_files(interrupted, paths, jobs=2)
    assert endings == ["_Cancelled"]


@pytest.mark.parametrize(
    ("groups", "limits", "jobs"),
    [
        ("0::/", {}, 16),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a", {"a/memory.max": 4 * GIB, "a/memory.stat": f"anon {2 * GIB}\nfile {GIB}"}, 2),
        ("0::/a", {"a/memory.max": 1000}, 1),
        ("4:cpu,cpuacct:/docker/x", {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 4),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 16),
        ("7:memory:/slurm", {"memory/slurm/memory.limit_in_bytes": 4 * GIB}, 5),
    ],
)
def test_default_jobs_under_control_groups(tmp_path, monkeypatch, groups, limits, jobs):
    """A file of 1 GiB is reckoned at about 0.75 GiB of memory."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16), raising=False)
    files = {f"sys/fs/cgroup/{name}": value for name, value in limits.items()}
    for name, value in {
        "proc/self/cgroup": groups,
        "proc/meminfo": "MemAvailable: 99999999 kB",
        **files,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert default_jobs(GIB, tmp_path) == jobs


@pytest.fixture(scope="module")
def scheduler():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options
    ) as started:
        yield started


def test_dask_gives_what_a_local_run_gives(scheduler):
    files = sorted(ODD.glob("*.json*"))
    remote = map_files(read_trace, files, dask=scheduler.scheduler_address)
    for one, other in zip(remote, map_files(read_trace, files, jobs=1), strict=True):
        if isinstance(other, TracekitError):
            assert repr(one) == repr(other)
        else:
            assert_same(one, other)


def test_the_report_from_a_cluster_is_the_local_one(scheduler):
    run = SAMPLES / "pipeline_1f1b"
    remote = report(tracekit.load(run, dask=scheduler.scheduler_address, cache=False))
    assert remote == report(tracekit.load(run, jobs=1, cache=False))


def test_dask_survives_a_killed_worker(scheduler, paths):
    seen = []
    results = map_files(
        tasks.die_once, paths, dask=scheduler.scheduler_address, progress=lambda *p: seen.append(p)
    )
    assert results == list("01234567") and paths[3].exists()
    assert seen == [(done, 8) for done in range(9)]


def test_dask_without_workers_and_then_without_a_scheduler(paths, monkeypatch):
    monkeypatch.setattr(cluster, "_NO_WORKERS_S", 0)
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty:
        address = empty.scheduler_address
        with pytest.raises(TracekitError, match="no workers"):
            map_files(tasks.shout, paths, dask=address)
    monkeypatch.setattr(cluster, "_CONNECT_S", 0.3)
    with pytest.raises(TracekitError, match="Cannot reach"):
        map_files(tasks.shout, paths, dask=address)
