"""Real jobs that end before they have run a step, and so leave no trace."""

import json
import signal
import sys

import pytest

import tracekit
from tests.collect.support import PYTHON, collect, manifest_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")

KILLED_WHILE_LOADING = """
import multiprocessing, os, sys, torch
rank = multiprocessing.get_context("fork").Process(target=lambda: os.kill(os.getpid(), 9))
rank.start()
rank.join()
sys.exit(1)
"""
TOO_LARGE = """
import resource, torch
resource.setrlimit(resource.RLIMIT_AS, (2**40, 2**40))
weights = torch.empty(2**40)
"""


def test_a_kill_before_any_process_has_joined_the_job(tmp_path):
    ended = collect(tmp_path, "--", PYTHON, "-c", KILLED_WHILE_LOADING)
    assert "one of its processes was killed by SIGKILL" in " ".join(ended.stdout.split()), ended.stderr
    output = tmp_path / "profilers"
    manifest = manifest_of(output)
    (collector,) = manifest["collectors"].values()
    assert collector["early_signal"] == signal.SIGKILL
    for oom_kills, kind in ((0, "crash"), (1, "out_of_memory")):
        collector["oom_kills"] = oom_kills
        (output / "manifest.json").write_text(json.dumps(manifest))
        (finding,) = tracekit.load(output).findings().to_dict("records")
        assert (finding["kind"], finding["ranks"]) == (kind, [])


def test_the_line_that_ran_out_is_quoted_and_named_from_the_jobs_folder(tmp_path):
    (tmp_path / "train.py").write_text(TOO_LARGE)
    ended = collect(tmp_path, "--", PYTHON, "train.py")
    assert "ran out of host memory at train.py:4" in ended.stdout, ended.stderr
    assert "  train.py:4   weights = torch.empty(2**40)\n" in ended.stdout
