import pytest

from tests.support.handmade import Handmade, load
from tests.support.regular import (
    assert_blames_rank_1,
    counted,
    events,
    flags,
    regular,
    warning_codes,
    without,
)
from tracekit.report.overview import verdict

GPU = ("kernel", "cuda_runtime")
MISSING = ["missing_device_events"]


@pytest.mark.parametrize("damaged", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize(
    ("since", "until", "sound"),
    [(20_000, 40_000, [1, 2]), (10_000, 20_000, [1, 3, 4]), (0, 10_000, [2, 3, 4])],
    ids=["stop", "pause", "late start"],
)
@pytest.mark.parametrize("lost", [GPU, ("kernel",)], ids=["with launches", "kernels only"])
def test_steps_without_records_are_left_out(tmp_path, damaged, since, until, sound, lost):
    traces = [regular(rank) for rank in (0, 1)]
    for rank in damaged:
        without(traces[rank], *lost, since=since, until=until)
    run = load(tmp_path, *traces)
    assert counted(run) == sound
    assert warning_codes(run) == {"missing_device_events"}
    assert_blames_rank_1(run)
    unsound = run.steps().query(f"rank == {damaged[0]} and not counted")
    assert unsound["unrecorded_us"].sum() > 0.98 * unsound["duration_us"].sum()


def host_ahead(recorded, launches_remain):
    """The host needs 2,000 us per step of ten kernels, and the GPU 10,000. Only some kernels are recorded."""
    trace = Handmade().steps(0, 2000, 4000, 6000, 8000)
    for index in range(40):
        at = 200 * index + 5
        trace.op("aten::mm", at, at + 15)
        if index < recorded:
            trace.kernel(at + 3, 20 + 1000 * index, 1020 + 1000 * index)
        elif launches_remain:
            trace.call("cudaLaunchKernel", at + 3, at + 8)
    return trace


@pytest.mark.parametrize("launches_remain", [False, True])
def test_a_step_that_lost_its_last_kernels_is_not_taken_for_short(tmp_path, launches_remain):
    run = load(tmp_path, host_ahead(13, launches_remain))
    assert flags(run) == dict.fromkeys([2, 3, 4], MISSING)
    assert run.typical_step_us == 10_020


@pytest.mark.parametrize("launches_remain", [False, True])
def test_records_that_stop_in_the_first_step_give_no_verdict(tmp_path, launches_remain):
    run = load(tmp_path, host_ahead(3, launches_remain))
    assert flags(run) == dict.fromkeys([1, 2, 3, 4], MISSING)
    assert run.findings().empty
    assert "cannot tell the step time" in verdict(run)


@pytest.mark.parametrize("steps", [[0], [2], [0, 1, 2, 3]], ids=["first", "once", "always"])
@pytest.mark.parametrize("at", [0, 9906], ids=["before", "after"])
def test_the_same_operators_on_cpu_tensors_are_no_pause(tmp_path, steps, at):
    trace = regular(world_size=1).call("cudaDeviceSynchronize", 40_001, 40_002)
    for step in steps:
        for index in range(12):
            start = 10_000 * step + at + 5 * index
            trace.op("aten::mm", start, start + 4)
    run = load(tmp_path, trace)
    assert not flags(run) and not warning_codes(run)
    assert run.steps()["unrecorded_us"].sum() == 0


def test_a_long_pause_within_the_only_step(tmp_path):
    trace = Handmade()
    for index in range(200):
        trace.op("aten::mm", 100 * index, 100 * index + 20)
        trace.kernel(100 * index + 3, 100 * index + 10, 100 * index + 110)
    run = load(tmp_path, without(trace, *GPU, since=5000, until=15_000))
    assert run.ledger()["unrecorded_us"].item() == 10_000
    assert "cannot tell" in verdict(run)


def switched_off(trace, step_us, since, until):
    """Drops the launches between these times of every step, and their kernels."""
    lost = {
        event["args"]["correlation"]
        for event in events(trace, "cuda_runtime")
        if since <= (event["ts"] - trace.events[0]["ts"]) % step_us < until
    }
    trace.events = [event for event in trace.events if event["args"].get("correlation") not in lost]
    return trace


def renumbered(trace):
    """As if the runtime had not counted its calls while collection was off."""
    kept = sorted({event["args"]["correlation"] for event in events(trace, *GPU)})
    for event in events(trace, *GPU):
        event["args"]["correlation"] = kept.index(event["args"]["correlation"]) + 1
    return trace


def assert_cannot_tell(run):
    assert "missing_device_events" in warning_codes(run)
    assert run.findings().empty and "cannot tell" in verdict(run)


@pytest.mark.parametrize("numbers", [lambda trace: trace, renumbered], ids=["skip", "run on"])
@pytest.mark.parametrize(("since", "until"), [(110, 210), (110, 300), (0, 300)], ids=["some", "last", "all"])
def test_collection_that_is_off_for_some_gemms_of_every_step(tmp_path, since, until, numbers):
    trace = switched_off(regular(world_size=1), 10_000, since, until)
    assert_cannot_tell(load(tmp_path, numbers(trace)))


def test_collection_that_is_off_in_every_step_while_nothing_is_queued(tmp_path):
    trace = Handmade().steps(0, 2000, 4000, 6000)
    for at in range(0, 6000, 100):
        trace.op("aten::mm", at + 1, at + 20).kernel(at + 3, at + 10, at + 99)
    assert_cannot_tell(load(tmp_path, switched_off(trace, 2000, 500, 1500)))


def test_operators_on_cpu_tensors_are_no_pause_on_a_gpu_that_is_shared(tmp_path):
    """Every kernel starts 900 us late, and not only those that follow the operators."""
    trace = Handmade().steps(0, 10_000, 20_000, 30_000)
    for at in range(0, 30_000, 1000):
        trace.op("aten::add_", at + 30, at + 45).kernel(at + 33, at + 938, at + 990)
        for start in range(at + 1, at + 25, 5) if at % 10_000 == 5000 else ():
            trace.op("aten::add_", start, start + 4)
    run = load(tmp_path, trace)
    assert not warning_codes(run) and run.steps()["unrecorded_us"].sum() == 0
