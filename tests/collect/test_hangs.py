"""Real gloo jobs that hang in each way, and some that only pause."""

import json
import os
import re
import signal

import pytest

from tests.collect.watching import NO_WINDOW, json_of, line_of, report_when, running
from tests.support.command import cli, output_of

QUICK = {"hang_after": 1.0, **NO_WINDOW}
GRADIENTS = f"all_reduce 9 of group dp ({line_of('gradients')})"


def hang_in(folder, states):
    """The report once all ranks are in these states."""
    return report_when(
        folder, lambda r: r["findings"] and [one["state"] for one in r["hang_ranks"]] == states
    )


def test_a_missing_rank_is_told_at_once_and_withdrawn_when_it_comes(job, bare_job, tmp_path):
    options = {"hang_after": 1.0, "wait": 6, "active": 1}  # Step 7 is recorded.
    with running(job, tmp_path, options, size=4, work="faulty", fault="stay_away") as hung:
        sentence = f"Ranks 0, 2, 3 wait in {GRADIENTS}. Rank 1 never called it, and is in {line_of('away')}"
        hung.wait_until_told(sentence)
        report = report_when(hung.output, lambda report: "ranks" in report)  # The window's traces have come.
        (finding,) = report["findings"]
        assert (finding["kind"], finding["cause"], finding["ranks"]) == ("hang", "missing_rank", [1])
        assert (finding["title"], finding["saving_us"]) == (sentence, None)
        assert finding["sites"][0]["function"] == "stay_away"
        assert report["verdict"].startswith("The job hangs in step 8")
        assert {"typical_step_us", "kernels", "breakdown"} <= report.keys()
        assert [one["waits_for"] for one in report["hang_ranks"]] == [[1], [], [1], [1]]
        assert report["hang_stacks"][0] | {"ranks": [1], "function": "stay_away"} == report["hang_stacks"][0]
        assert "hang" not in output_of("analyze", hung.output, "--window", 1, "--show", "findings")
        refused = cli("capture", hung.output)
        assert refused.status == 2 and "hangs" in refused.err

        html = tmp_path / "report.html"
        for form in (output_of("analyze", hung.output, "--markdown", "--html", html), html.read_text()):
            assert "Stack of ranks 0, 2, 3" in form and re.search(rf"{line_of('away')} in stay_away", form)

        hung.tell("resume")
        assert hung.wait() == 0
    report = json_of("analyze", hung.output)
    assert "hang" not in [finding["kind"] for finding in report["findings"]] and not report["hang_ranks"]
    assert not list(hung.output.glob("live/*/stall"))
    bare = bare_job("watched_job", size=4, work="faulty", fault="no_fault")
    assert sorted((tmp_path / "stdout").read_text().splitlines()) == sorted(bare.stdout.splitlines()) != []


@pytest.mark.parametrize(
    ("fault", "state", "cause", "says"),
    [
        ("hold_gil", "holds_gil", "missing_rank", f"Rank 1 holds the GIL in {line_of('gil')}"),
        ("die", "dead", "dead_rank", "Rank 1 is dead"),
        ("stop", "stopped", "dead_rank", "Rank 1 is stopped"),
        (
            "call_another_kind",
            "waiting",
            "mismatched_order",
            f"broadcast in its place ({line_of('broadcast')})",
        ),
        ("call_another_group", "waiting", "mismatched_order", "never called it, and waits in barrier 1 of"),
        (
            "give_nothing",
            "still",
            "mismatched_sizes",
            "Rank 1 called it with Float [0] (watched.py:",
        ),
    ],
)
def test_each_kind_of_hang_is_told_apart_also_after_the_job_is_killed(
    job, tmp_path, fault, state, cause, says
):
    with running(job, tmp_path, QUICK, size=3, work="faulty", fault=fault) as hung:
        while_it_hangs = hang_in(hung.output, ["waiting", state, "waiting"])
    for report in (while_it_hangs, json_of("analyze", hung.output)):
        (finding,) = report["findings"]
        assert (finding["cause"], finding["ranks"]) == (cause, [1])
        assert finding["title"].startswith(f"Ranks 0, 2 wait in {GRADIENTS}. ") and says in finding["title"]


def test_of_two_ranks_that_wait_for_each_other_the_one_that_left_its_habit_is_the_root(job, tmp_path):
    with running(job, tmp_path, QUICK, size=2, work="faulty", fault="call_another_group") as hung:
        (finding,) = hang_in(hung.output, ["waiting", "waiting"])["findings"]
    assert (finding["cause"], finding["ranks"]) == ("mismatched_order", [1])


def test_a_collective_that_all_have_called_is_a_stuck_device(job, tmp_path):
    with running(job, tmp_path, QUICK, size=2, work="faulty", fault="block_workers") as hung:
        (finding,) = hang_in(hung.output, ["waiting", "waiting"])["findings"]
    assert finding["cause"] == "stuck_device" and 1 in finding["ranks"]


def test_waits_are_followed_through_pipelines_and_groups(job, tmp_path):
    with running(job, tmp_path, QUICK, size=6, work="pipeline") as hung:
        report = hang_in(hung.output, ["waiting"] * 3 + ["still"] + ["waiting"] * 2)
    assert report["findings"][0]["ranks"] == [3]
    waits = [(one["operation"], one["group"], one["waits_for"]) for one in report["hang_ranks"]]
    assert waits[:3] == [("all_reduce", "dp", [3]), ("all_reduce", "dp", [4]), ("all_reduce", "dp", [5])]
    assert waits[4:] == [("recv", "pp", [3]), ("recv", "pp", [4])]
    assert f"watched.py:{report['hang_ranks'][5]['line']}" == line_of("receive")


@pytest.mark.parametrize(
    ("fault", "state"),
    [
        ("evaluate_alone", "evaluating"),
        ("save_slowly", "saving"),
        ("compile_slowly", "compiling"),
        ("infer", "running"),
    ],
)
def test_a_long_pause_for_a_reason_is_no_hang(job, tmp_path, fault, state):
    def both_have_reported(report):
        reported = (tmp_path / "profilers/live/rank1/stall").exists()
        return reported and [one["state"] for one in report["hang_ranks"]] == ["waiting", state]

    with running(job, tmp_path, QUICK, size=2, work="faulty", fault=fault) as paused:
        report = report_when(paused.output, both_have_reported)
        assert report["findings"] == []
        assert [warning["code"] for warning in report["warnings"]] == ["long_step"]
        paused.tell("resume")
        assert paused.wait() == 0
    assert not any("hangs" in message for message in paused.told), paused.told
    assert json_of("analyze", paused.output)["warnings"] == []


def test_a_job_that_is_suspended_for_longer_than_the_limit_goes_on_unharmed(job, tmp_path):
    """Saving stacks without the GIL would crash it if that were done as it resumes."""
    with running(job, tmp_path, QUICK, size=1, work="busy") as busy:
        report_when(busy.output, lambda status: status["ranks"], "status")
        pid = json.loads((busy.output / "live/rank0/state").read_text())["pid"]
        os.kill(pid, signal.SIGSTOP)
        report_when(busy.output, lambda status: status["ranks"][0]["last_seen_us"] > 3e6, "status")
        assert json_of("status", busy.output)["ranks"][0]["state"] == "stopped"
        os.kill(pid, signal.SIGCONT)
        report_when(busy.output, lambda status: status["ranks"][0]["state"] == "training", "status")
        busy.tell("stop")
        assert busy.wait() == 0
