import numpy as np
import pytest

from tests.support.handmade import Handmade
from tests.support.sampled import at, module, sampled
from tracekit.model.activity import Activity
from tracekit.model.dataflow import Dataflow, Effect, Operator, Place
from tracekit.model.vocabulary.frames import frame_site, is_users
from tracekit.read.formats import read_trace


def lines_at(folder, trace, *times_us, dataflow=None):
    """The user's line at each time; 0 where it is unknown."""
    activity = Activity(read_trace(trace.write(folder)), dataflow=dataflow)
    code = activity.user_code
    line = code.line_at(activity.markers.start[0] + 1000 * np.array(times_us))
    return [site.line for site in code.site_of(line)]


def with_samples(*samples):
    return Handmade(tracekit={"samples": sampled(*samples)})


def test_a_sample_names_the_time_since_the_one_before_but_not_across_an_operator(tmp_path):
    trace = with_samples((300, at(1)), (500, at(2)), (800, at(3))).steps(0, 1000).op("aten::mm", 600, 900)
    assert lines_at(tmp_path, trace, 100, 400, 550, 650, 850, 950) == [1, 2, 2, 3, 3, 0]


def test_a_call_without_a_sample_takes_the_line_of_the_same_call_in_another_step(tmp_path):
    trace = with_samples((250, at(7)), (1150, at(6)), (1350, at(8))).steps(0, 1000, 2000)
    for start in (0, 1000):
        for name, offset in (("aten::relu", 100), ("aten::mm", 200), ("aten::sum", 300), ("aten::add", 400)):
            trace.op(name, start + offset, start + offset + 90)
    assert lines_at(tmp_path, trace, 1250) == [7]


def test_between_two_samples_only_their_shared_frame_is_certain(tmp_path):
    trace = with_samples((150, at(99, 40, 5)), (550, at(99, 40, 6)), (950, at(99, 41))).steps(0, 1000)
    for index, name in enumerate(("mm", "relu", "sum", "add", "div")):
        trace.op(f"aten::{name}", 100 + 200 * index, 200 + 200 * index)
    # Line 99 calls `main`: it is in every sample, and so names no place.
    assert lines_at(tmp_path, trace, 350, 750) == [40, 0]


def library(*lines):
    return at(*lines, file="transformers/trainer.py")


def test_under_a_frameworks_loop_the_line_is_the_users_callback_or_else_the_librarys(tmp_path):
    loop = at(99) + library(10)
    trace = with_samples((300, loop + library(11, 12)), (600, loop + library(13) + at(7) + library(14)))
    assert lines_at(tmp_path, trace.steps(0, 1000), 200, 500) == [12, 7]


def test_in_the_users_own_loop_the_line_is_theirs(tmp_path):
    trace = with_samples((300, at(99, 5) + library(11)), (600, at(99, 6))).steps(0, 1000)
    assert lines_at(tmp_path, trace, 200, 500) == [5, 6]


def test_between_the_same_line_in_two_layers_only_the_loop_over_them_is_certain(tmp_path):
    def in_layer(number):
        return at(99, 40) + module(f"Net.layers.{number}") + at(5)

    trace = with_samples((150, in_layer(0)), (550, in_layer(1)), (950, at(99, 41))).steps(0, 1000)
    for index, name in enumerate(("mm", "relu", "mm", "add", "div")):
        trace.op(f"aten::{name}", 100 + 200 * index, 200 + 200 * index)
    assert lines_at(tmp_path, trace, 150, 350, 550) == [5, 40, 5]


@pytest.mark.parametrize(
    "damage",
    [
        {"stack": [5]},
        {"stacks": [[9]]},
        {"time_us": []},
        {"time_us": [-1]},
        {"lines": "x"},
        {"kinds": ["user", "user"]},
        {"start_ns": 2**70},
    ],
)
def test_damaged_samples_count_as_none(tmp_path, damage):
    trace = (
        Handmade(tracekit={"samples": sampled((300, at(1))) | damage}).steps(0, 1000).op("aten::mm", 0, 10)
    )
    assert lines_at(tmp_path, trace, 200) == [0]


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        ("train.py(41): train", True),
        ("/work/models/gpt.py(7): forward", True),
        ("megatron/core/schedules.py(9): forward_step", True),
        ("torch/nn/modules/linear.py(120): forward", False),
        ("transformers/trainer.py(3): training_step", False),
        ("/opt/venv/lib/python3.11/site-packages/anything/x.py(1): f", False),
        ("json/encoder.py(183): encode", False),
        ("/tmp/torchinductor_me/ab/cab.py(30): call", False),
        ("<built-in function sleep>", False),
        ("nn.Module: Linear_0", False),
    ],
)
def test_which_frames_are_the_users(frame, expected):
    assert is_users(frame_site(frame)) is expected


def inspected(*operators):
    """Each operator is a name and its lines, the outermost first."""
    lines = sorted({line for _, stack in operators for line in stack})
    stacks = [stack for _, stack in operators]
    return Dataflow(
        first_step=9,
        lines=[("train.py", line, "train", 0) for line in lines],
        places=[Place(tuple(map(lines.index, stack)), -1, False, False) for stack in stacks],
        operators=[Operator(name, Effect.PURE, 0, stacks.index(stack)) for name, stack in operators],
        modules=[],
        setup_lines={},
        has_loader=False,
        batches=[],
        hashes=[],
        replicas=[],
    )


@pytest.mark.parametrize(
    ("relu_lines", "mm_lines", "expected"),
    [
        ([(40, 8)], (40, 5), 8),
        ([(40, 8), (40, 9)], (40, 5), 40),  # The inspected step has one call more.
        ([(40, 8)], (40, 77), 40),  # A sample contradicts it.
    ],
)
def test_an_operator_between_samples_takes_its_line_from_the_inspected_steps(
    tmp_path, relu_lines, mm_lines, expected
):
    trace = with_samples((150, at(40, 5)), (550, at(40, 6)), (950, at(41))).steps(0, 1000)
    trace.op("aten::mm", 100, 200).op("aten::relu", 300, 400).op("aten::sum", 500, 600)
    relus = [("aten::relu", lines) for lines in relu_lines]
    flow = inspected(("aten::mm", mm_lines), *relus, ("aten::sum", (40, 6)))
    assert lines_at(tmp_path, trace, 150, 350, 550, dataflow=flow) == [5, expected, 6]


def test_a_call_that_holds_the_gil_between_two_operators_of_a_line_has_that_line(tmp_path):
    """As `torch.tensor` does while it converts a list. The sampler gets no turn until the next operator."""
    trace = with_samples((50, at(4)), (850, at(5)), (950, at(6))).steps(0, 1000)
    trace.op("aten::empty", 100, 110).op("aten::to", 800, 900)
    flow = inspected(("aten::empty", (5,)), ("aten::to", (5,)))
    assert lines_at(tmp_path, trace, 400) == [0]
    assert lines_at(tmp_path, trace, 400, dataflow=flow) == [5]


def test_a_loops_other_line_between_two_calls_of_one_line_keeps_its_time(tmp_path):
    """Line 4 decodes an image and line 5 makes a tensor of it, four times. Only one decoding is sampled."""
    trace = with_samples((105, at(5)), (200, at(4)), (950, at(6))).steps(0, 1000)
    for start in (100, 300, 500, 700):
        trace.op("aten::to", start, start + 10)
    flow = inspected(*[("aten::to", (5,))] * 4)
    assert 5 not in lines_at(tmp_path, trace, 200, 400, 600, dataflow=flow)
