"""The real command under rough handling: the right result or one message, nothing lost, no process left."""

import gzip
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support.command import TRACEKIT, cli, output_of
from tests.support.handmade import Handmade
from tracekit.execution.workers.resources import MUCH_TEXT_BYTES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals, limits and mounts")

STEP_US = 1000
# The command, which is sent SIGINT at the first audit event of a kind whose subject holds a text.
INTERRUPTED = """
import runpy, signal, sys

how, kind, text = sys.argv[1:4]
del sys.argv[1:4]

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def hook(event, arguments):
    global kind
    if event == kind and text in str(arguments[0]):
        kind = None
        if how == "in a finaliser":
            Finalised()
        else:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                if how == "disguised":
                    raise ImportError("the extension failed to load") from None
                raise

sys.addaudithook(hook)
runpy.run_module("tracekit", run_name="__main__")
"""


def trace(rank):
    return Handmade(rank, 2).steps(0, STEP_US).op("aten::mm", 0, 5).kernel(2, 5, STEP_US)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with two ranks in `run` and an empty cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRACEKIT_CACHE_DIR", str(tmp_path / "cache"))
    Path("run").mkdir()
    for rank in range(2):
        trace(rank).write(Path("run")).rename(f"run/rank{rank}.json")
    before = files("run")
    yield
    assert files("run") == before


@contextmanager
def started(*words, command=TRACEKIT, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "surrogateescape"}
    with subprocess.Popen([*command, *words], start_new_session=True, **streams | options) as process:
        try:
            yield process
        finally:
            process.kill()
            process.wait()
            deadline = time.monotonic() + 20  # loky's helper processes end when they see that it has
            while (left := in_session_of(process)) and time.monotonic() < deadline:
                time.sleep(0.05)
            for other in left:
                other.kill()
    assert not left


def in_session_of(leader):
    return [other for other in psutil.process_iter() if in_session(other, leader.pid)]


def in_session(process, session):
    try:
        return os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE
    except (OSError, psutil.Error):
        return False


def tracekit(*words, **options):
    with started(*words, **options) as process:
        out, err = process.communicate(timeout=120)
    assert "Traceback" not in err, err
    return process.returncode, out, err


def interrupted(how, kind, text, *words):
    return tracekit(how, kind, text, *words, command=[sys.executable, "-c", INTERRUPTED])


def after(setup, launcher=()):
    """The command, after some lines of shell."""
    return [*launcher, "sh", "-ec", f'{setup}\nexec "$@"', "sh", *TRACEKIT]


@pytest.fixture(scope="module")
def mounting():
    """Like `after`, with mounts that only this command sees. They bind root too, as permissions do not."""
    launcher = ["unshare", "--map-root-user", "--mount"]
    probe = [*launcher, "mount", "-t", "tmpfs", "none", os.path.dirname(__file__)]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs private mounts")
    return lambda setup: after(setup, launcher)


def read_only(name):
    return f"mkdir -p {name}; mount --bind {name} {name}; mount -o remount,bind,ro {name}\n"


def full(name):
    return f"mkdir -p {name}; mount -t tmpfs -o size=4k,mode=700 none {name}; echo > {name}/filling\n"


def check_report(result, ranks=(0, 1), warnings=()):
    status, out, err = result
    assert status == 0, err
    report = json.loads(out)
    assert [row["rank"] for row in report["ranks"]] == list(ranks)
    assert {step["duration_us"] for row in report["ranks"] for step in row["steps"]} == {STEP_US}
    assert sorted(warning["code"] for warning in report["warnings"]) == sorted(warnings)


def check_refusal(result, *words):
    status, out, err = result
    assert (status, out, err.count("error: ")) == (2, "", 1), err
    assert all(word in err for word in words), err


@pytest.mark.parametrize(
    ("how", "kind", "text", "words"),
    [
        ("plainly", "import", "gc", "analyze run"),
        ("plainly", "import", "click", "collect -- touch ran"),
        ("plainly", "import", "tracekit.collect.command", "collect -- touch ran"),
        ("plainly", "subprocess.Popen", "cat", "collect -- sleep 600"),
        ("in a finaliser", "import", "numpy", "analyze run"),
        ("disguised", "import", "numpy", "whatif run"),
        ("plainly", "open", "rank1.json", "diff run run"),
        ("plainly", "os.rename", "cache", "analyze run"),
    ],
)
def test_ctrl_c_ends_it_silently_and_leaves_nothing(how, kind, text, words):
    status, out, err = interrupted(how, kind, text, *words.split())
    assert (status, out) == (-signal.SIGINT, "")
    assert not err or (text == "cat" and "the job was interrupted" in err)
    assert set(os.listdir()) <= {"run", "cache", "profilers"}
    assert not [path for path in files(".") if path.suffix == ".tmp" or ".tracekit-" in str(path)]


def test_nothing_is_imported_before_ctrl_c_is_taken_care_of():
    script = (
        "import sys; old = {*sys.modules}; import tracekit.cli.start; print(*sorted({*sys.modules} - old))"
    )
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-S", "-c", script], cwd=root, capture_output=True, text=True)
    assert done.stdout.split() == ["tracekit", "tracekit.cli", "tracekit.cli.start"]


def test_ctrl_c_while_exporting_keeps_the_earlier_export():
    output_of("export", "run", "--ranks", "0")
    before = files(".")
    assert interrupted("plainly", "os.rename", ".tracekit-", "export", "run") == (-signal.SIGINT, "", "")
    assert sorted(os.listdir()) == ["cache", "run", "run.perfetto.gz"]
    assert Path("run.perfetto.gz").read_bytes() == before[Path("run.perfetto.gz")]


def test_workers_that_started_early_end_with_a_command_that_ends_before_it_reads():
    Path("large").mkdir()
    for rank in range(2):
        with Path(f"large/rank{rank}.json").open("wb") as file:
            file.write(b'{"traceEvents": [')
            file.truncate(MUCH_TEXT_BYTES)
    check_refusal(tracekit("analyze", "large", "--jobs", "2", "--show", "nonsense"), "nonsense")
    status, out, err = tracekit("analyze", "large", "--jobs", "2", "--show", "tables")
    assert (status, err) == (0, "") and "findings" in out
    words = ["analyze", "large", "--jobs", "2"]
    assert interrupted("plainly", "import", "pandas", *words) == (-signal.SIGINT, "", "")


def test_an_error_that_cannot_be_printed_keeps_its_status():
    assert tracekit("diff", "run", "run", "--json", "--markdown", command=after("exec 2>/dev/full"))[0] == 2


def test_read_only_traces_and_home(mounting, monkeypatch):
    monkeypatch.setenv("HOME", os.path.abspath("home"))
    for name in ("TRACEKIT_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    command = mounting(read_only("run") + read_only("home"))
    check_report(tracekit("analyze", "run", "--json", command=command))
    check_refusal(
        tracekit("export", "run", "-o", "run/out.perfetto", command=command), "out.perfetto", "Read-only"
    )


def test_a_full_cache_disk_changes_no_result(mounting):
    check_report(tracekit("analyze", "run", "--json", command=mounting(full("cache"))))


@pytest.mark.parametrize(
    "words",
    [
        "export run -o disk/out.gz",
        "export run --table ledger --format parquet -o disk",
        "analyze run --html disk/a.html",
    ],
)
def test_a_full_output_disk_is_one_message_and_no_stump(mounting, words):
    command = mounting(full("disk") + 'trap "ls -A disk > listing" EXIT; "$@"; exit')
    check_refusal(tracekit(*words.split(), command=command), "disk/", "No space left")
    assert Path("listing").read_text() == "filling\n"


def test_the_job_runs_although_the_disk_is_full(mounting):
    status, out, err = tracekit(
        "collect", "-o", "disk/out", "echo", "trained", command=mounting(full("disk"))
    )
    assert (status, out) == (0, "trained\n")
    assert "warning" in err


def test_analyses_share_an_empty_cache():
    with started("analyze", "run", "--json") as one, started("analyze", "run", "--json") as other:
        for process in (one, other):
            out, err = process.communicate(timeout=120)
            check_report((process.returncode, out, err))
    assert files("cache")
    check_report(cli("analyze", "run", "--json"))


def test_symlink_loops():
    shutil.copytree("run", "loops")
    os.symlink(".", "loops/again")
    os.symlink("rank2.json", "loops/rank2.json")
    check_report(cli("analyze", "loops", "--json"), warnings=["unreadable_file"])
    check_refusal(cli("export", "loops/rank2.json", "-o", "out.json"), "rank2.json")
    check_refusal(cli("export", "run", "-o", "loops/rank2.json/out.gz"), "out.gz")


def test_a_folder_that_is_still_being_written():
    shutil.copytree("run", "live")
    text = Path("run/rank1.json").read_bytes()
    Path("live/rank1.json.tmp").write_bytes(text[:100])
    with open("live/rank1.json", "wb") as growing:
        check_report(cli("analyze", "live", "--json"), [0], ["unreadable_file", "missing_ranks"])
        growing.write(text)
    check_report(cli("analyze", "live", "--json"))


def test_spaces_other_scripts_and_stray_bytes_in_paths():
    name = os.fsdecode("my [run] 训练 ".encode() + b"\xff")
    shutil.copytree("run", name)
    os.rename(f"{name}/rank1.json", f"{name}/{name}.json")
    Path(name, "rank2.json").touch()  # so that a warning names the folder
    command = after(f"export LC_ALL=C LANG=C TRACEKIT_CACHE_DIR={shlex.quote(name + ' cache')}")
    status, out, err = tracekit("analyze", name, "--html", f"{name}.html", command=command)
    assert status == 0, err
    assert out.startswith("Step time averages 1.00 ms.")
    assert "2 ranks" in out
    assert os.path.getsize(f"{name}.html")
    assert "rank2.json" in err
    for words in (["analyze", "--json"], ["export", "--format", "parquet"]):
        check_refusal(tracekit(*words, name, command=command), "not UTF-8")


def test_a_name_that_the_locale_cannot_show():
    Handmade().steps(0, 100).kernel(0, 5, 100, "训练").write(Path())
    (path,) = Path().glob("*.json*")
    status, out, _ = tracekit("analyze", path, command=after("export PYTHONIOENCODING=latin-1"))
    assert status == 0
    assert r"\u8bad\u7ec3" in out


def test_a_bomb_costs_little_and_spares_the_other_files():
    """64 GiB of text in a file of under 1 MB, against limits of 2 GiB of memory and a minute of CPU."""
    shutil.copytree("run", "mined")
    member = gzip.compress(b" " * 2**24)
    packed = gzip.compress(gzip.compress(b'{"traceEvents": ['))
    Path("mined/rank2.json.gz").write_bytes(packed + gzip.compress(member * 64) * 64)
    command = after("ulimit -d 2097152; ulimit -t 60; export OPENBLAS_NUM_THREADS=1")
    result = tracekit("analyze", "mined", "--json", "--jobs", "1", command=command)
    check_report(result, warnings=["unreadable_file"])
    assert "unpacks to more than" in " ".join(result[2].split())
