"""The step log, `status`, `capture` and `--watch` on real gloo jobs."""

import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import tracekit
from tests.collect.support import COLLECT, JOBS, PYTHON, QUIET, manifest_of, staged
from tests.collect.watching import NO_WINDOW, json_of, line_of, report_when, running
from tests.support.command import cli, output_of
from tests.support.processes import wait_for
from tests.support.raw import RawTrace
from tracekit.collect.capture import capture


def reach_step(folder, step, ranks=2):
    def reached(status):
        return len(status["ranks"]) == ranks and min(rank["step"] or 0 for rank in status["ranks"]) >= step

    return report_when(folder, reached, "status")


def windows_of(folder):
    """Each rank's recorded steps, window by window."""
    return [[file["steps"] for file in rank["files"]] for rank in manifest_of(folder)["ranks"].values()]


def test_watch_records_a_slowdown_and_the_findings_describe_it(job, tmp_path):
    with running(job, tmp_path, {"watch": 1}, size=2, work="steady", slow_from=30) as watched:
        watched.wait_until_told("Recording steps")
        wait_for(lambda: [len(windows) for windows in windows_of(watched.output)] == [2, 2])
        watched.tell("stop")
        assert watched.wait() == 0
    first, second = windows_of(watched.output)
    assert first == second and first[0] == [3, 4, 5] and first[1][0] > 30

    report = json_of("analyze", watched.output)
    change = report["step_changes"][0]
    assert (change["kind"], change["part"], change["ranks"]) == ("slowdown", "data", [1])
    assert change["first_step"] == pytest.approx(30, abs=1)
    assert "windows_differ" in [warning["code"] for warning in report["warnings"]]
    assert report["typical_step_us"] >= 300_000  # what the slow steps sleep
    top = report["findings"][0]
    assert (top["kind"], top["cause"], top["ranks"]) == ("straggler", "data_loading", [1])
    assert "From window 1 to window 2" in report["verdict"] and "among the slow ones" in report["verdict"]

    baseline = tracekit.load(watched.output, window=1)
    assert "data_loading" not in baseline.findings()["cause"].tolist()
    assert "slow steps with --window" in baseline.verdict and "--watch" not in baseline.verdict

    history = baseline.step_history().query("rank == 1").set_index("step")
    assert history.index.tolist() == list(range(1, len(history) + 1))
    assert history.loc[30:, "data_us"].min() >= 250_000 > history.loc[:29, "data_us"].median() * 5
    assert history["forward_us"].min() >= 50_000
    # The warm-up, three recorded steps, two inspected ones, and the one after them.
    assert history.loc[:29].query("profiled").index.tolist() == list(range(2, 9))
    parts = history.filter(regex="data|forward|backward|optimizer|checkpoint|other").sum(axis=1)
    assert parts.tolist() == pytest.approx(history["duration_us"].tolist())
    html = tmp_path / "report.html"
    assert "## Step history" in output_of("analyze", watched.output, "--markdown", "--html", html)
    assert "Every step of the job" in html.read_text()


def test_watch_records_a_periodic_spike_when_it_is_due(job, tmp_path):
    def has_spike():
        return all(map(spikes_in, windows_of(watched.output)))

    def spikes_in(windows):
        return [steps[0] for steps in windows if len(steps) == 1 and steps[0] % 20 == 0]

    def names_evaluation(report):
        return any(
            one["period"] == 20 and "evaluation" in one["description"] for one in report["step_changes"]
        )

    # A busy machine may cause a slowdown or other spikes too. Each takes a window, and delays the proof.
    with running(job, tmp_path, {"watch": 5}, size=2, work="steady", evaluate_every=20) as watched:
        watched.wait_until_told("Every 20 steps from step 20")
        wait_for(has_spike)
        report_when(watched.output, names_evaluation)
    (spike,) = {step for windows in windows_of(watched.output) for step in spikes_in(windows)}
    run = tracekit.load(watched.output, steps=[spike])
    assert run.typical_step_us >= 1_000_000
    # Each evaluation sleeps for a second, less what the usual step varies by.
    assert run.wall_time().set_index("part")["time_us"]["evaluation"] >= 800_000 * (spike // 20 - 1)


def test_a_rank_that_misses_the_start_is_reported(job, tmp_path):
    with running(job, tmp_path, NO_WINDOW, size=2, work="runaway") as watched:
        reach_step(watched.output, 5)
        status, out, err = cli("capture", watched.output, "--active", 2)
    assert status == 0 and out
    assert "no trace of rank 1, which heard of the request too late" in err
    assert [[len(steps) for steps in windows] for windows in windows_of(watched.output)] == [[2], []]


@pytest.mark.parametrize(
    ("options", "files"),
    [
        ({"step_log": False}, {"state", "held-gil"}),
        ({"watchdog": False}, {"state", "steps.csv", "memory.csv"}),
        ({"step_log": False, "watchdog": False}, set()),
    ],
)
def test_the_log_and_the_watchdog_can_each_be_switched_off(job, options, files):
    result = job("watched_job", options, size=1, work="faulty", fault="no_fault")
    assert {path.name for path in result.output.glob("live/rank0/*")} - {"lines", "censuses"} == files
    assert len(tracekit.load(result.output).step_history()) == (11 if "steps.csv" in files else 0)


def test_a_job_goes_on_when_its_live_files_are_deleted(job, tmp_path):
    with running(job, tmp_path, NO_WINDOW, size=1, work="steady") as watched:
        reach_step(watched.output, 5, ranks=1)
        wait_for(lambda: subprocess.run(["rm", "-r", watched.output / "live"], check=False).returncode == 0)
        watched.tell("stop")
        assert watched.wait() == 0
    assert any("live files were deleted" in message for message in watched.told)


def test_traces_that_were_deleted_are_not_said_to_be_written(tmp_path):
    publisher = staged(tmp_path / "out", ranks=[0, 1])
    publisher.publish_ready()
    shutil.rmtree(tmp_path / "out")
    published = publisher.finish(0)
    assert (published.files, published.why_nothing) == ({}, None)


def test_two_captures_at_once_each_get_the_steps_that_they_asked_for(job, tmp_path):
    with running(job, tmp_path, NO_WINDOW, size=1, work="steady") as watched, ThreadPoolExecutor() as pool:
        reach_step(watched.output, 5, ranks=1)
        captures = list(pool.map(lambda steps: capture(watched.output, steps, 100, print), (2, 4)))
    assert [len(RawTrace(one.files[0]).iterations_by_step()) for one in captures] == [2, 4]


def test_a_later_run_moves_the_step_log_aside(job):
    earlier = job("watched_job", size=2, work="faulty", fault="no_fault")
    (earlier.folder / "store").unlink(missing_ok=True)
    job("watched_job", folder=earlier.folder, size=1, work="faulty", fault="no_fault")
    (moved,) = earlier.output.glob("earlier/*")
    assert set(tracekit.load(moved).step_history()["rank"]) == {0, 1}
    assert set(tracekit.load(earlier.output).step_history()["rank"]) == {0}


def test_two_collect_commands_share_a_folder_as_two_nodes_would(tmp_path):
    output, logs = tmp_path / "shared", [tmp_path / f"node{rank}.log" for rank in range(2)]
    command = [
        *COLLECT,
        "-o",
        output,
        "--run-id",
        "both",
        "--hang-after",
        "3",
        "--",
        PYTHON,
        JOBS / "watched.py",
    ]
    nodes = []
    for rank, log in enumerate(logs):
        with log.open("w") as file:
            environment = {**os.environ, **QUIET, "RANK": str(rank)}
            nodes.append(subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=file, stderr=file))
    try:
        for rank in reach_step(output, 20)["ranks"]:
            assert rank["state"] == "training" and 0 < rank["steps_per_s"] <= 1 / 0.05

        (tmp_path / "slow").touch()
        status, out, err = cli("capture", output)
        assert status == 0 and "warning" not in err, err
        assert "Rank 1" in out and "From window 1 to window 2" in " ".join(out.split())
        first, second = windows_of(output)
        assert first == second and len(first) == 2

        (tmp_path / "hang").touch()
        sentence = rf"Rank 0 waits in all_reduce .* Rank 1 never called it, and is in {line_of('away')}"
        wait_for(lambda: all(re.search(sentence, log.read_text()) for log in logs))
        assert [rank["state"] for rank in json_of("status", output)["ranks"]] == ["waiting", "still"]

        (tmp_path / "resume").touch()
        wait_for(lambda: all("that was no hang" in log.read_text() for log in logs))
        (tmp_path / "stop").touch()
        assert [node.wait(90) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.send_signal(signal.SIGTERM)
            node.wait()
    assert [rank["state"] for rank in json_of("status", output)["ranks"]] == ["ended", "ended"]
    assert "hang" not in [finding["kind"] for finding in json_of("analyze", output)["findings"]]
    late = cli("capture", output)
    assert late.status == 2 and "is not running" in late.err


@pytest.mark.parametrize("command", ["status", "capture"])
def test_a_folder_without_a_job_is_refused(tmp_path, command):
    status, _, err = cli(command, tmp_path)
    assert status == 2 and str(tmp_path) in err and "tracekit collect" in err


@pytest.mark.parametrize(
    "options", ["--watch --stop", "--watch --no-step-log", "--hang-after 0", "--hang-after 5 --no-watchdog"]
)
def test_options_that_contradict_each_other_are_refused(tmp_path, options):
    status, _, err = cli("collect", "-o", tmp_path / "out", *options.split(), "--", "true")
    assert status == 2 and ("watch" in err or "hang_after" in err)
