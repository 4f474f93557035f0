"""The line behind a change in step time, and its finding, from made-up samples."""

import json

import numpy as np
import pytest

import tracekit
from tests.support.sampled_job import BACKWARD, FORWARD, LOGGER, write_job
from tracekit_collectors.protocol.live import LINE_LOG, RankFolder
from tracekit_collectors.recording.line_log import MOST_SAMPLES, LineLog, Stack
from tracekit_collectors.recording.user_lines import USER, Frame

STEPS = np.arange(1, 301)
ADDED_MS = {
    "periodic_spike": 500 * (STEPS % 20 == 0),
    "spikes": 500 * np.isin(STEPS, [13, 41, 50, 98, 171, 177, 230, 281]),
    "drift": STEPS / 3,
    "slowdown": 80 * (STEPS >= 150),
}
USUAL = {FORWARD: 40 + 0 * STEPS, BACKWARD: 60}
CULPRIT = (30, 20)
LOAD = np.where((STEPS // 40) % 2, 2.0, 1.0)  # by which a busy host stretches each step


def findings(folder, *ranks, **options):
    return tracekit.load(write_job(folder, *ranks, **options)).findings().to_dict("records")


@pytest.mark.parametrize("kind", ADDED_MS)
def test_the_line_that_grew_is_a_finding_with_its_share_of_the_job(tmp_path, kind):
    (finding,) = findings(tmp_path, USUAL | {CULPRIT: ADDED_MS[kind]})
    assert (finding["kind"], [site["line"] for site in finding["sites"]]) == (kind, [30])
    assert finding["saving_us"] == pytest.approx(1000 * ADDED_MS[kind].mean(), rel=0.15)


def test_the_caller_is_named_where_the_slow_steps_run_the_usual_lines(tmp_path):
    (finding,) = findings(tmp_path, USUAL | {(10, 30, 20): 500 * (STEPS % 20 == 1)})
    assert finding["sites"][0]["line"] == 30


def test_a_rank_that_only_waits_is_not_blamed(tmp_path):
    added = ADDED_MS["periodic_spike"]
    (finding,) = findings(tmp_path, USUAL | {BACKWARD: 60 + added}, USUAL | {CULPRIT: added})
    assert (finding["ranks"], [site["line"] for site in finding["sites"]]) == ([1], [30])
    assert finding["saving_us"] == pytest.approx(1000 * added.mean(), rel=0.1)


def test_a_thread_that_holds_the_gil_is_named_and_not_the_line_that_waits(tmp_path):
    added = ADDED_MS["spikes"]
    (finding,) = findings(tmp_path, USUAL | {LOGGER: added, (40, 20): added})
    assert (finding["cause"], [site["line"] for site in finding["sites"]]) == ("gil_contention", [30])
    assert "the thread `log` holds" in finding["title"]


def test_a_busy_host_is_told_from_a_slow_line(tmp_path):
    busy = {FORWARD: 40 + 0 * STEPS, BACKWARD: 100 * LOAD - 40}  # Each rank waits for the other.
    run = tracekit.load(write_job(tmp_path, busy, busy, waited=1 - 1 / LOAD))
    assert run.findings().empty
    assert run.step_changes()["description"].str.contains("waiting for cores").tolist() == [True] * 4


def test_a_drift_shows_through_a_changing_load(tmp_path):
    job = {stack: ms * LOAD for stack, ms in (USUAL | {CULPRIT: ADDED_MS["drift"]}).items()}
    (finding,) = findings(tmp_path, job, waited=1 - 1 / LOAD)
    assert (finding["kind"], finding["sites"][0]["line"]) == ("drift", 30)
    assert finding["saving_us"] == pytest.approx(1000 * job[CULPRIT].mean(), rel=0.25)


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (USUAL | {CULPRIT: ADDED_MS["slowdown"]}, {"samples": 20}),
        ({stack: ms * (1 + ADDED_MS["slowdown"] / 100) for stack, ms in USUAL.items()}, {}),
        (USUAL | {CULPRIT: 500 * (STEPS < 100)}, {}),
        (USUAL | {CULPRIT: ADDED_MS["periodic_spike"]}, {"state": {"accelerator": True}}),
    ],
    ids=["few samples", "all lines grew alike", "the rest shrank", "a host that waits for its GPU"],
)
def test_no_line_is_named_without_evidence(tmp_path, job, options):
    assert not findings(tmp_path, job, **options)


@pytest.mark.parametrize("damage", [{"lines": []}, {"step": [1]}, {"stacks": []}, {"step": [], "stack": []}])
def test_damaged_samples_cost_only_the_line(tmp_path, damage):
    path = write_job(tmp_path, USUAL | {CULPRIT: ADDED_MS["slowdown"]}) / "live/rank0" / LINE_LOG
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    assert "train.py" not in tracekit.load(tmp_path).step_changes()["description"].item()


def test_the_log_is_bounded(tmp_path):
    folder = RankFolder(str(tmp_path / "rank"))
    log = LineLog(folder)
    for step in range(5 * MOST_SAMPLES):
        log.add(step, Stack((Frame(USER, "train.py", step % 7, "main"),)))
    log.write(ended=True)
    steps = folder.read_json(LINE_LOG)["step"]
    folder.close()
    assert steps[0] == 0 and MOST_SAMPLES / 2 <= len(steps) < MOST_SAMPLES
