"""What holds for every command, as a process of its own."""

import os
import subprocess
import sys

import pytest

from tests.support.command import TRACEKIT
from tests.support.handmade import Handmade


@pytest.mark.parametrize("words", ["--help", "analyze . --json", "diff . . --fail-if step>5%"])
def test_a_closed_pipe_is_silent_and_fails_no_gate(tmp_path, words):
    Handmade().steps(0, 100).kernel(0, 5, 100).write(tmp_path)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        done = subprocess.run([*TRACEKIT, *words.split()], cwd=tmp_path, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_one_message(slow):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*TRACEKIT, "analyze", slow], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert "No space left" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_help_imports_nothing_heavy_and_analysis_no_torch(slow):
    script = "import sys\nfrom tracekit.cli.main import main\ntry: main()\nfinally: print(*sys.modules)"
    for words, absent in (
        (["--help"], {"numpy", "pandas", "torch"}),
        (["analyze", slow], {"torch", "streamlit"}),
    ):
        out = subprocess.run(
            [sys.executable, "-c", script, *words], capture_output=True, text=True, check=True
        ).stdout
        assert not absent & set(out.splitlines()[-1].split())
