"""Who failed first, from made-up files of three ranks. Times are seconds after the last common step."""

import json

import pytest

import tracekit
from tests.report.test_ending import STALL
from tests.report.test_status import HEARTBEAT
from tests.support.command import output_of

START = 1e9


def raised(time, exception="ValueError", reason=""):
    failure = {"time": START + time, "exception": exception, "reason": reason}
    return {"failure": failure | {"frames": [["train.py", 7, "main"]]}, **ended(time)}


def lost_peer(time):
    return raised(time, "RuntimeError", "lost_peer")


def timed_out(time):
    return raised(time, "RuntimeError", "timeout")


def ended(time):
    return {"state": {"time": START + time, "ended": True}}


def reaped(time, status, outlived=False):
    return {"exit": {"time": START + time, "status": status, "outlived": outlived}}


def exited(time, status):
    return {"failure": {"time": START + time, "status": status, "frames": []}, **ended(time)}


def stalled(time, file="/torch/distributed/distributed_c10d.py", line=9, **others):
    threads = [{"name": "main", "frames": [[file, line, "wait"]]}]
    return {"stall": STALL | {"time": START + time, "stalled_s": time, "threads": threads} | others}


def job_of(folder, *ranks, status=1):
    (folder / "manifest.json").write_text(json.dumps({"collectors": {"node": {"exit_status": status}}}))
    for rank, files in enumerate(ranks):
        beat = HEARTBEAT | {"rank": rank, "world_size": len(ranks), "time": START, "ended": False}
        live = folder / f"live/rank{rank}"
        live.mkdir(parents=True)
        for name, content in (files | {"state": beat | files.get("state", {})}).items():
            (live / name).write_text(json.dumps(content))
    return tracekit.load(folder)


@pytest.mark.parametrize(
    ("ranks", "cause", "blamed"),
    [
        ([lost_peer(1), raised(2), lost_peer(1)], "exception", [1]),
        ([timed_out(600), raised(1), timed_out(600)], "exception", [1]),
        ([raised(3), raised(2), raised(1)], "exception", [2]),
        ([lost_peer(1), reaped(2, -9), reaped(3, -15, outlived=True)], "signal", [1]),
        ([lost_peer(1), reaped(3, -11), exited(2, 143) | reaped(4, 143, outlived=True)], "signal", [1]),
        ([lost_peer(2), exited(1, 3), lost_peer(2)], "exit", [1]),
        ([lost_peer(2), ended(1), lost_peer(2)], "left_early", [1]),
        ([lost_peer(1), {}, lost_peer(1)], "vanished", [1]),
        ([lost_peer(1), {}, {}], "vanished", [1, 2]),
        ([timed_out(20), reaped(21, -15, outlived=True), exited(21, 1)], "communication", []),
        ([timed_out(20), {}, timed_out(20)], "communication", []),
    ],
)
def test_the_first_to_fail_is_told_from_its_victims(tmp_path, ranks, cause, blamed):
    (crash,) = job_of(tmp_path, *ranks).findings().to_dict("records")
    assert (crash["kind"], crash["cause"], crash["ranks"]) == ("crash", cause, blamed)


def test_an_exception_is_no_crash_if_the_job_ended_well(tmp_path):
    assert not len(job_of(tmp_path, raised(1), ended(2), status=0).findings())


def test_a_crash_comes_before_the_hang_that_it_caused(tmp_path):
    run = job_of(tmp_path, stalled(40) | timed_out(600), raised(1))
    assert run.findings()[["kind", "ranks"]].to_numpy().tolist() == [["crash", [1]], ["hang", [1]]]
    assert run.verdict.startswith("Rank 1 failed first: it raised ValueError at train.py:7. The job hangs")


def test_the_kill_that_ends_a_hang_is_no_crash(tmp_path):
    run = job_of(tmp_path, stalled(50), stalled(40, "train.py") | reaped(41, -9))
    assert run.findings()["kind"].tolist() == ["hang"]


def test_a_dead_rank_is_not_excused_by_its_report_from_an_earlier_step(tmp_path):
    waiting = stalled(60) | {"state": {"step": 8, "time": START + 60}}
    compiling = stalled(1, "/torch/_dynamo/eval_frame.py") | {"state": {"step": 0}}
    dead = {"process": {"condition": "dead", "time": START + 2}}
    findings = job_of(tmp_path, waiting, compiling | dead, status=None).findings()
    assert findings[["cause", "ranks"]].to_numpy().tolist() == [["dead_rank", [1]]]


def test_a_rank_that_waits_for_a_slow_exit_does_not_make_a_pause_a_hang(tmp_path):
    paused = stalled(5, "train.py", 13, got_past=True) | ended(6)
    reaping = stalled(12, "train.py", 28, got_past=True) | ended(13)
    verdict = job_of(tmp_path, reaping, paused, status=3).verdict
    assert verdict.startswith("The job failed with exit status 3")
    assert verdict.endswith("and then went on. Rank 1 was in train.py:13. Rank 0 was in train.py:28.")


def test_every_form_of_the_report_names_the_crash(tmp_path):
    folder, html = tmp_path / "run", tmp_path / "report.html"
    folder.mkdir()
    job_of(folder, lost_peer(2), raised(1))
    forms = [output_of("analyze", folder), output_of("analyze", folder, "--markdown", "--html", html)]
    for form in (*forms, html.read_text(), output_of("status", folder)):
        assert "Rank 1 failed first: it raised ValueError at train.py:7" in " ".join(form.split())
