"""The line behind a change in step time, from made-up samples that are even in time."""

import json

import numpy as np
import pytest

import tracekit
from tests.support.live_job import LiveJob
from tracekit_collectors.protocol.live import LINE_LOG, RankFolder
from tracekit_collectors.recording.line_log import MOST_SAMPLES, LineLog
from tracekit_collectors.recording.user_lines import USER, Frame

STEPS = np.arange(1, 301)
ADDED_MS = {
    "periodic_spike": 500 * (STEPS % 20 == 0),
    "drift": STEPS // 3,
    "slowdown": 80 * (STEPS >= 150),
}
LINES = [["train.py", 10, "forward"], ["train.py", 20, "main"], ["train.py", 30, "culprit"]]


def description(folder, kind, samples=1000, has_culprit=True, damage=None):
    """A usual step spends 40 ms in the first line and 60 ms in the second."""
    added = ADDED_MS[kind]
    job = LiveJob(folder)
    for ms in added:
        job.run_steps(1, 1000 * (100 + int(ms)))
    job.end()
    ms = np.column_stack([40 + 0 * added, 60 + 0 * added, added])
    if not has_culprit:
        ms = np.outer(100 + added, [0.4, 0.6, 0])
    drawn = np.sort(np.random.default_rng(0).choice(ms.size, samples, p=ms.ravel() / ms.sum()))
    log = {"lines": LINES, "step": (drawn // 3 + 1).tolist(), "line": (drawn % 3).tolist()}
    (folder / "live/rank0" / LINE_LOG).write_text(json.dumps(log | (damage or {})))
    return tracekit.load(folder).step_changes().set_index("kind")["description"][kind]


@pytest.mark.parametrize("kind", ADDED_MS)
def test_the_line_that_grew_is_named(tmp_path, kind):
    assert description(tmp_path, kind).endswith("It is spent at train.py:30 in culprit.")


@pytest.mark.parametrize(
    "how",
    [{"samples": 20}, {"has_culprit": False}, {"damage": {"lines": []}}, {"damage": {"step": [1]}}],
    ids=["few samples", "all lines grew alike", "unknown lines", "uneven columns"],
)
def test_no_line_is_named_without_evidence(tmp_path, how):
    assert "train.py" not in description(tmp_path, "slowdown", **how)


def test_the_log_is_bounded(tmp_path):
    folder = RankFolder(str(tmp_path / "rank"))
    log = LineLog(folder)
    for step in range(5 * MOST_SAMPLES):
        log.add(step, Frame(USER, "train.py", step % 7, "main"))
    log.write(ended=True)
    steps = folder.read_json(LINE_LOG)["step"]
    folder.close()
    assert steps[0] == 0 and MOST_SAMPLES / 2 <= len(steps) < MOST_SAMPLES
