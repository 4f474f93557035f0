import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import Mock

import pytest

import tracekit
from tests.execution.workers import tasks
from tests.support.handmade import Handmade
from tests.support.places import ROOT
from tests.support.processes import gone, wait_for
from tracekit.errors import TracekitError
from tracekit.execution.cache import cache
from tracekit.execution.workers import early, local, map_files, process
from tracekit.read.limits import NotATrace


def test_little_work_starts_no_process(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_PATIENCE_S", 600)
    monkeypatch.setattr(process, "Worker", None)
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
    with ThreadPoolExecutor(1) as pool:
        function = partial(tasks.in_a_worker, os.getpid(), "work")
        results = pool.submit(map_files, function, paths, jobs=jobs).result()
    assert isinstance(results.pop(1), NotATrace)
    assert [name for name, _ in results] == list("0234567")
    assert all(gone(pid) for _, pid in results if pid != os.getpid())


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        ("die", TracekitError, r"died \(SIGKILL\) while reading .*1"),
        ("bug", KeyError, "a bug"),
    ],
)
def test_a_failing_worker(paths, action, error, message):
    with pytest.raises(error, match=message):
        map_files(partial(tasks.in_a_worker, os.getpid(), action), paths, jobs=2)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_a_script_without_a_main_guard(tmp_path, ending):
    (tmp_path / "script.py").write_text(
        "import functools, os, pathlib, sys\n"
        f"sys.path.insert(0, {str(ROOT)!r})\n"
        "from tests.execution.workers import tasks\n"
        "from tracekit.execution.workers import map_files\n"
        "print('started', flush=True)\n"
        "function = functools.partial(tasks.in_a_worker, os.getpid(), 'hang')\n"
        "map_files(function, [pathlib.Path(name) for name in 'ab'], jobs=2)\n"
    )
    folder = tmp_path / "current"
    folder.mkdir()
    if sys.version_info >= (3, 11):  # older ones cannot be told to keep the current folder off the path
        (folder / "random.py").write_text("raise SystemExit('a module of the current folder was run')")
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, "../script.py"], cwd=folder, **streams) as script:
        try:
            wait_for((folder / "worker").exists)
            worker = int((folder / "worker").read_text())
            # A terminal sends Ctrl-C to the workers too.
            (os.killpg if ending == signal.SIGINT else os.kill)(script.pid, ending)
            out, err = script.communicate(timeout=60)
            assert out == b"started\n"
            assert err.count(b"Traceback") == (ending == signal.SIGINT) and b"was run" not in err
        finally:
            script.kill()
    wait_for(lambda: gone(worker))


def test_many_small_files_keep_their_order(tmp_path):
    paths = [tmp_path / str(number) for number in range(200)]
    results = map_files(partial(tasks.in_a_worker, os.getpid(), "work"), paths, jobs=2)
    assert [name for name, _ in results] == [path.name for path in paths]
    assert len({pid for _, pid in results}) == 2


def test_the_caller_does_the_work_where_no_process_can_start(paths, monkeypatch):
    refusal = Mock(side_effect=OSError("no semaphores"))
    monkeypatch.setattr(process, "Worker", refusal)
    assert map_files(lambda path: wait_for(lambda: refusal.called) or path.name, paths, jobs=2) == list(
        "01234567"
    )


def test_a_worker_that_started_early_serves_the_next_map(paths, monkeypatch):
    names = [str(path) for path in paths]
    for path in paths:
        path.write_text("{}")
    early.start_workers(names, jobs=2)
    assert not early.started
    monkeypatch.setattr(early, "MUCH_TEXT_BYTES", 16)
    early.start_workers(names, jobs=2)
    monkeypatch.setattr(process, "Worker", None)
    pids = {pid for _, pid in map_files(partial(tasks.in_a_worker, os.getpid(), "work"), paths, jobs=2)}
    (worker,) = pids - {os.getpid()}
    assert gone(worker) and not early.started


def test_load_does_not_read_again_what_a_worker_has_read_ahead(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEKIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(early, "MUCH_TEXT_BYTES", 16)
    files = [str(Handmade(rank, 6).steps(0, 100).kernel(0, 5, 100).write(tmp_path)) for rank in range(6)]
    early.start_workers(files, jobs=2, read_ahead=True)
    early.started[0].call("catching up", os.getpid)
    monkeypatch.setattr(cache, "read_traces", read := Mock(wraps=cache.read_traces))
    assert tracekit.load(files, jobs=1).ledger()["compute_us"].tolist() == [95] * 6
    assert [call.args[0].name for call in read.call_args_list] == files[:4]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_early_workers_are_forked_and_leave_the_environment_alone(paths):
    for path in paths:
        path.write_text("{}")
    script = (
        "import os, sys\n"
        "from tracekit.execution.workers import early\n"
        "early.MUCH_TEXT_BYTES, before, sys.inherited = 16, dict(os.environ), 7\n"
        "early.start_workers(sys.argv[1:], jobs=3)\n"
        "print([worker.call('', eval, '__import__(\"sys\").inherited') for worker in early.started])\n"
        "early.end_workers()\n"
        "print(os.environ == before)\n"
    )
    done = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("[7, 7]\nTrue\n", "")
