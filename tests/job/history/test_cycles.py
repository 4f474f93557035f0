"""Iterations that are more than one update, from made-up logs."""

import numpy as np
import pytest

import tracekit
from tests.support.sampled_job import BACKWARD, FORWARD, write_job
from tracekit_collectors.recording import updates
from tracekit_collectors.steps.activities import Spent

STEPS = np.arange(1, 240)
USUAL = {FORWARD: 40 + 0 * STEPS, BACKWARD: 60}


def seconds_of(run):
    return (run.wall_time().set_index("part")["time_us"] / 1e6).to_dict()


@pytest.mark.parametrize(("count", "ms"), [(8, 900), (4, 150), (2, 500)])
def test_a_rollout_and_its_updates(tmp_path, count, ms):
    run = tracekit.load(write_job(tmp_path, USUAL | {(10, 40, 20): ms * (STEPS % count == 0)}))
    parts = run.cycle()[["part", "count", "each_us"]].to_numpy().tolist()
    assert parts == [
        ["rollout", 1, pytest.approx(1000 * ms)],
        ["update", count, pytest.approx(1e5, rel=0.03)],
    ]
    assert run.findings().empty and run.step_changes().empty
    seconds = seconds_of(run)
    assert seconds["generation"] == pytest.approx(240 / count * ms / 1000)
    assert (seconds["training"], seconds["stalls"]) == pytest.approx((24, 0), abs=0.6)


def test_rollouts_of_uneven_length_are_known_by_their_name(tmp_path):
    starts = np.cumsum(np.random.default_rng(0).integers(5, 15, 30))
    run = tracekit.load(write_job(tmp_path, USUAL | {(60, 20): 900 * np.isin(STEPS, starts)}))
    assert run.cycle()["part"].tolist() == ["rollout", "update"]


@pytest.mark.parametrize(
    ("stack", "kind"), [((30, 20), "periodic_spike"), ((10, 50, 20), "evaluation")], ids=["no model", "named"]
)
def test_other_periodic_work_is_no_rollout(tmp_path, stack, kind):
    run = tracekit.load(write_job(tmp_path, USUAL | {stack: 900 * (STEPS % 8 == 0)}))
    assert run.cycle().empty and run.findings()["kind"].tolist() == [kind]


class Critic:
    pass


class Generator:
    pass


def totals_of(monkeypatch, calls):
    """`calls` are optimizers with the seconds that lead up to their steps."""
    monkeypatch.setattr(updates, "perf_counter", iter(np.cumsum([s for _, s in calls]).tolist()).__next__)
    log, spent = updates.Updates(), Spent()
    for optimizer, _ in calls:
        log.note(optimizer, spent, True)
    return {"updates": log.totals()}


def test_five_critic_steps_for_each_of_the_generator(tmp_path, monkeypatch):
    wall = totals_of(monkeypatch, ([(Critic(), 0.1)] * 5 + [(Generator(), 0.3)]) * 48)
    run = tracekit.load(write_job(tmp_path, USUAL | {(30, 20): 300 * (STEPS % 5 == 0)}, wall=wall))
    cycle = run.cycle()
    assert cycle["optimizer"].tolist() == ["Critic", "Generator"]
    assert cycle["count"].tolist() == pytest.approx([5, 1], rel=0.01)
    assert cycle["share"].tolist() == pytest.approx([5 / 8, 3 / 8], rel=0.01)
    assert run.findings().empty


@pytest.mark.parametrize(
    "order", [[0, 1] * 120, [0] * 200 + [1] * 40], ids=["together", "one after the other"]
)
def test_optimizers_that_do_not_take_uneven_turns(tmp_path, monkeypatch, order):
    optimizers = Critic(), Generator()
    wall = totals_of(monkeypatch, [(optimizers[number], 0.1) for number in order])
    assert tracekit.load(write_job(tmp_path, USUAL, wall=wall)).cycle().empty


def test_play_that_follows_every_tenth_rollout_is_evaluation(tmp_path):
    job = USUAL | {(10, 40, 20): 900 * (STEPS % 4 == 0), (10, 40, 25): 3000 * (STEPS % 40 == 0)}
    seconds = seconds_of(tracekit.load(write_job(tmp_path, job)))
    assert [seconds[part] for part in ("generation", "evaluation", "training")] == pytest.approx([54, 15, 24])
