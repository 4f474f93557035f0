"""How a job ended, from made-up manifests and heartbeats beside a trace that has no fault."""

import json
import time

import pytest

import tracekit
from tests.report.test_status import HEARTBEAT
from tests.support.command import output_of
from tests.support.handmade import Handmade

STALL = {"step": 11, "stalled_s": 31.0, "still_s": 16.0, "evaluating": False, "saving": False}
STALL |= {"threads": [{"name": "main", "frames": [["train.py", 9, "upload"]]}], "groups": {}}
STALL |= {"transfer": None, "complete": True}


def collected(folder, *exits, ended=True, stall=None, busy_us=1000):
    """One rank that ran 11 steps of 1,000 us, and was last heard of five minutes ago."""
    trace = Handmade().steps(0, 1000, 2000, 3000)
    for at in (0, 1000, 2000):
        trace.op("aten::mm", at, at + 8).kernel(at + 1, at + 5, at + busy_us - 5)
        trace.call("cudaDeviceSynchronize", at + 9, at + busy_us - 2)
    (folder / "iteration_4").mkdir()
    trace.write(folder / "iteration_4")
    (folder / "manifest.json").write_text(json.dumps({"collectors": dict(enumerate(exits))}))
    live, then = folder / "live/rank0", time.time() - 300
    live.mkdir(parents=True)
    (live / "state").write_text(json.dumps(HEARTBEAT | {"time": then, "ended": ended}))
    if stall is not None:
        (live / "stall").write_text(json.dumps(STALL | {"time": then - 1} | stall))
    return folder


def test_a_job_that_ended_well_is_cleared(tmp_path):
    verdict = tracekit.load(collected(tmp_path, {"exit_status": 0})).verdict
    assert verdict.startswith("Step time") and "is worth fixing" in verdict


@pytest.mark.parametrize(
    ("exits", "ended", "opening"),
    [
        ([{"exit_status": 1}], True, "The job failed with exit status 1 after 11 steps."),
        ([{"exit_status": -9}], False, "The job was killed by SIGKILL after at least 11 steps."),
        ([{"exit_status": 139}], False, "The job failed with exit status 139 (SIGSEGV) after at least 11"),
        ([{"exit_status": 0}, {"exit_status": None}, {"exit_status": 2}], True, "The job failed with exit"),
        ([{"exit_status": 1, "interrupted": True}], True, "The job was interrupted after 11 steps."),
        ([{"exit_status": -9, "recovered": True}], False, "The job fell silent after at least 11 steps"),
        ([{"exit_status": None}], False, "The job fell silent after at least 11 steps"),
    ],
)
def test_the_verdict_opens_with_a_bad_end_and_clears_nothing(tmp_path, exits, ended, opening):
    verdict = tracekit.load(collected(tmp_path, *exits, ended=ended)).verdict
    assert verdict.startswith(opening) and "does not clear the job" in verdict
    assert "no fault" not in verdict and "worth fixing" not in verdict


def test_every_form_of_the_report_says_that_the_job_failed(tmp_path):
    (tmp_path / "run").mkdir()
    folder, html = collected(tmp_path / "run", {"exit_status": 0}), tmp_path / "report.html"
    output_of("analyze", folder)  # What this puts in the cache must not be shown again.
    (folder / "manifest.json").write_text(json.dumps({"collectors": {"node": {"exit_status": 3}}}))
    opening = "The job failed with exit status 3"
    for arguments in ([folder], [folder, "--window", 1], [folder / "iteration_4"]):
        assert output_of("analyze", *arguments).startswith(opening)
    assert output_of("analyze", folder, "--markdown", "--html", html).startswith(f"**{opening}")
    assert json.loads(output_of("analyze", folder, "--json"))["verdict"].startswith(opening)
    for form in (html.read_text(), tracekit.load(folder)._repr_html_(), output_of("status", folder)):
        assert opening in form


@pytest.mark.parametrize(("status", "stall"), [(0, {}), (3, {"got_past": True})])
def test_a_pause_that_ended_hides_no_finding(tmp_path, status, stall):
    run = tracekit.load(collected(tmp_path, {"exit_status": status}, stall=stall, busy_us=400))
    assert run.findings()["kind"].tolist() == ["host_bound"]
    assert (
        "paused for at least 31.0 s after 11 steps, and then went on. Rank 0 was in train.py:9" in run.verdict
    )
    assert "hang" not in run.verdict


@pytest.mark.parametrize(
    ("record", "stall", "end"),
    [
        ({"exit_status": 1}, {}, "failed with exit status 1"),
        ({"exit_status": -2}, {"got_past": True}, "was killed by SIGINT"),
        ({"exit_status": 1, "interrupted": True}, {"got_past": True}, "was interrupted"),
    ],
)
def test_a_stall_that_was_ended_from_outside_is_a_hang(tmp_path, record, stall, end):
    verdict = tracekit.load(collected(tmp_path, record, stall=stall)).verdict
    assert verdict.startswith("The job hangs in step 11") and verdict.endswith(f"In the end the job {end}.")


def test_a_damaged_manifest_is_not_taken_for_a_good_end(tmp_path):
    (collected(tmp_path) / "manifest.json").write_text('{"collectors": {"node": {"exit_')
    assert "how the job ended is unknown" in tracekit.load(tmp_path).warnings()["message"].item()
