"""What passes through `tracekit collect`. These jobs need no torch."""

import itertools
import os
import pty
import signal
import subprocess
import sys
import venv

import pytest

from tests.collect.support import COLLECT, PYTHON, collect, manifest_of
from tests.support.processes import gone, wait_for

# Reports the signals that it gets within a second of the first.
LISTENER = """
import os, signal, sys, time
got = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, frame: got.append(number))
print(os.getpid(), flush=True)
deadline = time.monotonic() + 60
while not got and time.monotonic() < deadline:
    time.sleep(0.01)
time.sleep(1)
print(got, flush=True)
sys.exit(3)
"""
# Starts a detached uploader and a plain one, and two more on SIGTERM.
STARTS_UPLOADERS = """
import os, signal, subprocess, sys, time
def start():
    both = [subprocess.Popen(["sleep", "60"], start_new_session=detached) for detached in (True, False)]
    os.write(1, b"%d %d\\n" % (both[0].pid, both[1].pid))
got, deadline = [], time.monotonic() + 60
signal.signal(signal.SIGTERM, lambda *_: got.append(True))  # A finaliser would swallow an exit.
start()
while not got and time.monotonic() < deadline:
    time.sleep(0.01)
start()
signal.signal(signal.SIGTERM, signal.SIG_DFL)
sys.exit(0) if sys.argv[1] == "exit" else os.kill(os.getpid(), signal.SIGTERM)
"""
SLEEPER = "import os, time; print(os.getpid(), flush=True); time.sleep(300)"


def started(folder, *command, **others):
    process = subprocess.Popen(
        [*COLLECT, "--", *command],
        cwd=folder,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **others,
    )
    return process, int(process.stdout.readline())


def test_streams_and_status(tmp_path):
    script = "import sys; print(sys.stdin.read(), sys.argv[1:]); print('own', file=sys.stderr); sys.exit(42)"
    done = collect(tmp_path, PYTHON, "-c", script, "--skip", "-o", input="typed")
    assert (done.returncode, done.stdout) == (42, "typed ['--skip', '-o']\n")
    assert done.stderr.startswith(
        "own\ntracekit: warning: nothing was captured: the job failed; no process imported"
    )
    assert [path.name for path in tmp_path.rglob("*")] == ["profilers", "manifest.json"]


def test_a_hidden_python_is_explained(tmp_path):
    assert "no Python process was seen (python -I" in collect(tmp_path, "--", PYTHON, "-I", "-c", "").stderr


def test_the_job_keeps_its_path_and_its_sitecustomize(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "sitecustomize.py").write_text("WHOSE = 'own'\n")
    command = [PYTHON, "-c", "import sys, sitecustomize; print(sitecustomize.WHOSE, sys.path)"]
    path = {"PYTHONPATH": str(tmp_path / "own")}
    without = subprocess.check_output(command, env={**os.environ, **path}, text=True)
    assert collect(tmp_path, "--", *command, environment=path).stdout == without


def test_the_training_environment_is_left_as_it_was(tmp_path):
    """It has a pyarrow of its own, and lacks tracekit's other dependencies."""
    training = tmp_path / "training"
    venv.create(training, symlinks=True)
    (packages,) = training.glob("lib/python*/site-packages")
    (packages / "pyarrow.py").write_text("__version__ = 'its own'\n")
    (packages / "torch.py").write_text("")

    def files():
        return {path: (path.lstat().st_size, path.lstat().st_mtime_ns) for path in training.rglob("*")}

    before = files()
    script = (
        "import importlib.util, pyarrow, torch\n"
        "print(pyarrow.__version__, [*filter(importlib.util.find_spec, ['pandas', 'msgspec', 'tracekit'])])"
    )
    done = collect(tmp_path, "--", str(training / "bin/python"), "-B", "-c", script)
    assert "this torch cannot be profiled" in done.stderr  # so the collector did run in there
    assert done.stdout == "its own []\n"
    assert files() == before


def test_an_unknown_torch_only_warns(tmp_path):
    (tmp_path / "torch.py").write_text("answer = 42\n")
    done = collect(
        tmp_path, "--", PYTHON, "-c", "import torch; print(torch.answer, type(torch.__loader__).__name__)"
    )
    assert (done.returncode, done.stdout) == (0, "42 SourceFileLoader\n")
    assert "this torch cannot be profiled" in done.stderr
    assert "nothing was captured: the collector could not" in done.stderr


def test_an_unwritable_folder_only_warns(tmp_path):
    (tmp_path / "file").touch()
    done = collect(tmp_path, "-o", "file/traces", "--", "sh", "-c", "echo ran; exit 5")
    assert (done.returncode, done.stdout) == (5, "ran\n")
    assert "cannot write to file/traces" in done.stderr


def test_a_missing_command_leaves_nothing_behind(tmp_path):
    done = collect(tmp_path, "--", "./no-such-command")
    assert (done.returncode, list(tmp_path.iterdir())) == (127, [])
    assert "cannot run ./no-such-command" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--active=0"], "active is 0"),
        (["--step-on=backward:0"], "no step rule"),
        (["--ranks=3-1"], "`3-1` is no number or range"),
        (["--wait=0", "--warmup=0", "--repeat=2"], "windows that touch"),
    ],
)
def test_bad_options_are_refused_before_the_job_starts(tmp_path, options, message):
    done = collect(tmp_path, *options, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_the_manifest_holds_no_secret(tmp_path):
    environment = {"SERVICE_TOKEN": "from-the-environment", "OTHER": "merely-private"}
    collect(tmp_path, "--", "true", "--hf-token", "typed", "from-the-environment", environment=environment)
    (collector,) = manifest_of(tmp_path / "profilers")["collectors"].values()
    assert collector["command"] == ["true", "--hf-token", "***", "***"]
    assert "merely-private" not in (tmp_path / "profilers" / "manifest.json").read_text()


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM)]
)
def test_a_signal_arrives_exactly_once(tmp_path, send, number):
    process, _ = started(tmp_path, PYTHON, "-c", LISTENER)
    send(process.pid, number)
    assert (process.communicate(timeout=60)[0], process.returncode) == (f"[{int(number)}]\n", 3)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_ctrl_c_on_a_terminal_arrives_exactly_once(tmp_path):
    keyboard, terminal = pty.openpty()
    name = os.ttyname(terminal)
    process, _ = started(tmp_path, PYTHON, "-c", LISTENER, preexec_fn=lambda: os.open(name, os.O_RDWR))
    os.write(keyboard, b"\x03")
    assert (process.communicate(timeout=60)[0], process.returncode) == ("[2]\n", 3)
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_wrapper_that_is_killed_leaves_no_orphan(tmp_path, number):
    process, worker = started(tmp_path, "sh", "-c", '"$0" -c "$1"; true', PYTHON, SLEEPER)
    process.send_signal(number)
    assert process.wait(50) == -number
    assert gone(worker)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("ending", ["exit", "die", "shell"])
def test_the_same_processes_survive_as_without_us(tmp_path, send, ending):
    command = [PYTHON, "-c", STARTS_UPLOADERS, ending]
    if ending == "shell":
        command = ["sh", "-c", "setsid sleep 60 & a=$!; sleep 60 & sleep 0.2; echo $a $!; exec >&-; wait"]

    def outcome(*prefix):
        process = subprocess.Popen(
            [*prefix, *command], cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True
        )
        pids = process.stdout.readline().split()
        send(process.pid, signal.SIGTERM)
        status = process.wait(30)
        pids = list(map(int, pids if ending == "shell" else pids + process.stdout.readline().split()))
        if send is os.killpg:
            wait_for(lambda: gone(pids[1]))
        survivors = [not gone(pid) for pid in pids]
        for pid in itertools.compress(pids, survivors):
            os.kill(pid, signal.SIGKILL)
        return status, survivors

    without = outcome()
    assert without[1][0]
    assert outcome(*COLLECT, "--") == without


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_the_job_does_not_outlive_a_killed_collect(tmp_path):
    process, worker = started(tmp_path, PYTHON, "-c", SLEEPER)
    process.kill()
    process.wait()
    wait_for(lambda: gone(worker))
