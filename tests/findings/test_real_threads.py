"""Real threads beside a training loop, from collection to the report."""

import subprocess
import sys
from pathlib import Path

import pytest

import tracekit
from tests.findings.rules.finding import finding_of, findings_of

SCRIPT = Path(__file__).with_name("other_threads.py")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's clocks for threads")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("other_threads")
    done = subprocess.run([sys.executable, SCRIPT, folder], capture_output=True, text=True, timeout=280)
    assert done.returncode == 0 and "turned off" not in done.stderr, done.stderr
    return folder


def test_a_thread_that_holds_the_gil_is_named_with_its_line(folder):
    finding = finding_of(tracekit.load(folder / "holding"), "gil_contention")
    assert "the thread `write_logs`" in finding["title"]
    assert SCRIPT.read_text().splitlines()[finding["sites"][0]["line"] - 1].endswith("# holds the GIL")


def test_threads_that_idle_or_release_the_gil_are_not(folder):
    assert findings_of(tracekit.load(folder / "harmless"), "gil_contention") == []
