"""Where the hours go, from a made-up clock through the collector's totals to the report."""

import json

import pytest

import tracekit
from tests.support.live_job import LiveJob
from tracekit.execution.watched import Watched
from tracekit.findings.finding import Basis, Finding
from tracekit.findings.ranking import ranked
from tracekit.findings.rules.between_steps import with_findings_on_job
from tracekit.job.history.history import History
from tracekit.report.status import status_text
from tracekit_collectors.recording.wall_clock import WallClock
from tracekit_collectors.steps import activities
from tracekit_collectors.steps.activities import Activities, Spent

STEP = 0.1


class Job:
    """Its first step ends 10 s after `import torch`."""

    def __init__(self):
        self.clock, self.spent, self.now, self.number = WallClock(0.0), Spent(), 0.0, 0
        self.step(10 - STEP)

    def step(self, extra=0.0, timed=None, profiled=False, evaluated=False):
        self.now += STEP + extra
        self.spent = self.spent.plus(timed, extra)
        self.clock.step_ended(self.number, self.now, self.spent, profiled=profiled, evaluated=evaluated)
        self.number += 1

    def periods(self, count, extra, **how):
        for _ in range(count):
            for _ in range(49):
                self.step()
            self.step(extra, **how)
        return self

    def totals(self, later=0.0, ended=True, evaluated_until=None):
        return self.clock.totals(self.now + later, self.spent, ended=ended, evaluated_until=evaluated_until)

    def saved(self, folder):
        """Launched 3 s before the import, and gone 2 s after the last step."""
        live = LiveJob(folder)
        live.run_steps(self.number - 1, 100_000)
        live.end()
        path = folder / "live/rank0/state"
        state = json.loads(path.read_text())
        path.write_text(json.dumps(state | {"wall": self.totals()}))
        times = {"launched_at": state["time"] - self.now - 3, "exited_at": state["time"] + 2}
        (folder / "manifest.json").write_text(json.dumps({"collectors": {"a": {"exit_status": 0} | times}}))
        return folder


def beyond_start_up(totals):
    return {part: round(value, 6) for part, value in totals["seconds"].items() if value > 1e-6} | {
        "start_up": 0
    }


@pytest.mark.parametrize(
    ("how", "part"),
    [
        ({"timed": "evaluation", "evaluated": True}, "evaluation"),
        ({"evaluated": True}, "evaluation"),
        ({"timed": "generation", "evaluated": True}, "generation"),
        ({"timed": "checkpoints"}, "checkpoints"),
        ({"timed": "epoch_start"}, "epoch_start"),
        ({"profiled": True}, "profiling"),
        ({}, "stalls"),
    ],
)
def test_time_goes_to_one_part(how, part):
    assert beyond_start_up(Job().periods(4, 5.0, **how).totals()) == {"start_up": 0, part: 20.0}


def test_a_teacher_and_a_slow_loader_in_every_step_are_training():
    job = Job()
    for number in range(100):
        job.step(0.05 + 0.01 * (number % 2), evaluated=True)
    assert beyond_start_up(job.totals()) == {"start_up": 0}
    job = Job()
    for _ in range(100):
        job.step(0.5, timed="epoch_start")
    assert beyond_start_up(job.totals()) == {"start_up": 0}


def test_early_steps_are_held_against_later_ones():
    job = Job()
    job.step(30.0)  # It compiles.
    for _ in range(3):
        job.step(1.0, profiled=True)
    job.totals()
    seconds = job.periods(1, 0.0).totals()["seconds"]
    assert (seconds["start_up"], seconds["profiling"]) == pytest.approx((40, 3))


def test_a_host_that_waits_for_its_device_does_not_stall():
    job = Job()
    job.clock.on_accelerator = True
    assert beyond_start_up(job.periods(4, 1.0).totals()) == {"start_up": 0}


def test_the_time_since_the_last_step():
    job = Job().periods(1, 0.0)
    assert beyond_start_up(job.totals(0.05, ended=False)) == {"start_up": 0}
    assert beyond_start_up(job.totals(60, ended=False)) == {"start_up": 0, "stalls": 60}
    final = job.totals(60, evaluated_until=job.now + 45)
    assert beyond_start_up(final) == {"start_up": 0, "evaluation": 45, "shutdown": 15}


def test_an_evaluation_owns_what_it_generates_but_not_what_it_saves(monkeypatch):
    monkeypatch.setattr(activities, "perf_counter", iter(range(100)).__next__)
    timer = Activities()
    timer.enter("evaluation")
    for inner in ("generation", "checkpoints"):
        timer.enter(inner)
        timer.leave()
    assert timer.spent_until(10) == Spent(evaluation=8, checkpoints=1)


def test_the_parts_add_up_from_launch_to_exit(tmp_path):
    run = tracekit.load(Job().periods(4, 20.0, evaluated=True).saved(tmp_path))
    seconds = (run.wall_time().set_index("part")["time_us"] / 1e6).round(3)
    assert seconds[seconds > 0].to_dict() == {
        "start_up": 12.9,
        "training": 20.1,
        "evaluation": 80,
        "shutdown": 2,
    }
    (finding,) = run.findings().to_dict("records")
    assert (finding["kind"], finding["saving_us"]) == ("evaluation", pytest.approx(80e6 / 201))
    sentence = "Training steps took 17% of the job's 115 s; evaluation 70%, start-up 11%, shutdown 2%."
    assert sentence in status_text(Watched(tmp_path), 200)


def test_the_parts_of_start_up_add_up_to_it(tmp_path):
    path = Job().periods(1, 0.0).saved(tmp_path) / "live/rank0/state"
    state = json.loads(path.read_text())
    state["wall"] |= {"start_up": {"imports": 2, "compiling": 4}, "before_first_step": {"epoch_start": 1}}
    path.write_text(json.dumps(state))
    seconds = (tracekit.load(tmp_path).start_up().set_index("part")["time_us"] / 1e6).round(3)
    assert seconds.to_dict() == {"imports": 3 + 2, "loading": 2.9, "compiling": 4, "first_batch": 1}


def test_findings_are_ranked_by_what_they_save_of_the_job(tmp_path):
    wall = Watched(Job().periods(4, 1.0, timed="checkpoints").saved(tmp_path)).wall_time  # 20 ms per step
    of_steps = [Finding(f"{ms} ms", [], "", "", "", saving_ns=ms * 1e6, basis=Basis.REPLAY) for ms in (30, 3)]
    findings = with_findings_on_job(of_steps, History(wall=wall))
    assert [finding.kind for finding in ranked(findings)] == ["30 ms", "frequent_checkpoints", "3 ms"]
    assert (
        ranked(findings, step_ratio=0.5)[0].kind == "frequent_checkpoints"
    )  # The profiler doubled the step.


@pytest.mark.parametrize(("count", "extra"), [(40, 0.25), (1, 60.0)], ids=["a twentieth", "once"])
def test_modest_evaluation_is_no_finding(tmp_path, count, extra):
    assert tracekit.load(Job().periods(count, extra, evaluated=True).saved(tmp_path)).findings().empty
