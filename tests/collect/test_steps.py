"""Each recorded step holds exactly one iteration of the script, and bears its number."""

import csv
from functools import partial

import pytest

from tests.collect.support import manifest_of, one_each


def on_device_thread(job, scenario, options=None, **arguments):
    result = job("on_device_thread", options, expect=None, loop=scenario, **arguments)
    if "no Python backends" in result.stdout:
        pytest.skip("this torch cannot make a device without C++")
    assert result.status == 0, result.stderr
    return result


@pytest.mark.parametrize(
    ("scenario", "rule"),
    [
        ("plain", "optimizer"),
        ("two_optimizers", "optimizer"),
        ("adversarial", "optimizer"),
        ("optimizer_on_odd_steps", "optimizer"),
        ("accumulation", "optimizer"),
        ("scaler_skips", "optimizer"),
        ("closure", "optimizer"),
        ("replaced_optimizer", "optimizer"),
        ("copied_optimizer", "optimizer"),
        ("unused_optimizer", "optimizer"),
        ("resumed", "optimizer"),
        ("on_a_thread", "optimizer"),
        ("optimizer_in_backward", "backward"),
        ("backward_only", "backward"),
        ("idle_optimizer", "backward"),
        ("functional", "backward"),
    ],
)
@pytest.mark.parametrize("device_thread", [False, True])
def test_steps_are_found(job, scenario, rule, device_thread):
    result = on_device_thread(job, scenario) if device_thread else job(scenario)
    assert result.trace.iterations_by_step() == one_each(3, 4, 5)
    assert result.trace.metadata["step_rule"] == rule
    assert "partial_step" not in result.trace.metadata
    assert "tracekit" not in result.stderr


def test_a_long_accumulation_is_one_step(job):
    trace = job("accumulation", {"active": 1, "shapes": False}, passes=300).trace
    assert trace.iterations_by_step() == one_each(3)
    assert len(trace.spans("tracekit::backward")) == 300


def test_updates_by_hand_are_not_taken_for_accumulation(job):
    trace = job("updated_by_hand", steps=270).trace
    assert trace.metadata["step_rule"] == "backward"
    assert all(held == [step] for step, held in trace.iterations_by_step().items())


@pytest.mark.parametrize("step_on", ["auto", "backward:2"])
@pytest.mark.parametrize("set_up_passes", [0, 1])
def test_a_job_that_calls_the_engine_itself(job, step_on, set_up_passes):
    trace = on_device_thread(job, "direct_engine", {"step_on": step_on}, set_up_passes=set_up_passes).trace
    assert trace.iterations_by_step() == one_each(3, 4, 5)
    assert len(trace.spans("tracekit::backward")) == 3 * 2


@pytest.mark.parametrize("captured", ["passes", "whole step", "layers"])
def test_replayed_graphs_count_as_the_calls_that_they_captured(job, captured):
    result = job("graphed", captured=captured)
    if "cannot mock" in result.stdout:
        pytest.skip("this torch has real CUDA graphs")
    trace = result.trace
    assert trace.iterations_by_step() == one_each(3, 4, 5)
    assert trace.metadata["step_rule"] == "optimizer"
    with (result.output / "live/rank0/steps.csv").open() as log:
        assert all(int(row["backward_us"]) > 0 for row in csv.DictReader(log))


@pytest.mark.parametrize("whole_step", [False, True])
def test_compiled_jobs_get_steps_and_the_same_graphs(job, bare_job, whole_step):
    result = job("compiled", whole_step=whole_step)
    assert result.trace.iterations_by_step() == one_each(3, 4, 5)
    assert result.stdout == bare_job("compiled", whole_step=whole_step).stdout


@pytest.mark.parametrize(
    ("scenario", "arguments", "step_on"),
    [
        ("backward_only", {"passes": 2}, "backward:2"),
        ("idle_optimizer", {"clears": False}, "backward"),
        ("adversarial", {}, "optimizer:2"),
        ("inference", {}, "forward"),
    ],
)
@pytest.mark.parametrize("device_thread", [False, True])
def test_step_on(job, scenario, arguments, step_on, device_thread):
    run = partial(on_device_thread, job) if device_thread else job
    trace = run(scenario, {"step_on": step_on}, **arguments).trace
    assert trace.iterations_by_step() == one_each(3, 4, 5)
    assert trace.metadata["step_rule"] == step_on


@pytest.mark.parametrize("scenario", ["plain", "on_a_thread"])
def test_five_steps_are_enough(job, scenario):
    result = job(scenario, steps=5)
    assert result.trace.iterations_by_step() == {3: [3], 4: [4], 5: []}
    assert result.trace.metadata["partial_step"] == 5
    assert manifest_of(result.output)["ranks"]["0"]["status"] == "partial"


def test_the_schedule_repeats_and_leaves_no_empty_window(job):
    result = job("plain", {"skip": 2, "wait": 1, "warmup": 1, "active": 2, "repeat": 5}, steps=12)
    assert [trace.iterations_by_step() for trace in result.traces] == [one_each(4, 5), one_each(8, 9)]
    assert [trace.path.parent.name for trace in result.traces] == ["iteration_6", "iteration_10"]


def test_the_earliest_window_starts_after_the_first_step(job):
    assert job("plain", {"wait": 0, "warmup": 0, "active": 2}).trace.iterations_by_step() == one_each(1, 2)


@pytest.mark.parametrize(
    ("scenario", "arguments", "reason"),
    [
        ("plain", {"steps": 2}, "saw 2 steps, needed 4"),
        ("plain", {"steps": 3}, "saw 3 steps, needed 4"),
        ("idle_optimizer", {"clears": False}, "saw 8 backward calls"),
    ],
)
def test_an_empty_result_is_explained(job, scenario, arguments, reason):
    result = job(scenario, **arguments)
    assert result.traces == []
    assert reason in result.why_nothing
