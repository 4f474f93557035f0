import pytest

from tests.support.handmade import AUTOGRAD, Handmade, ledger_of, load
from tracekit import TracekitError

NODE = "autograd::engine::evaluate_function: MmBackward0"


def busy(*edges):
    trace = Handmade().steps(*edges)
    for start in edges[:-1]:
        trace.kernel(start, start + 5, start + 9)
    return trace


def test_work_belongs_to_the_step_that_launched_it(tmp_path):
    trace = Handmade().steps(0, 20, 40).kernel(None, 0, 100).kernel(5, 100, 300).kernel(25, 300, 510)
    assert load(tmp_path, trace).steps()["duration_us"].tolist() == [200, 210]


@pytest.mark.parametrize(
    ("edges", "flags", "typical"),
    [
        ((0, 500, 600, 702, 806), [["first_step"], [], [], []], 102),
        ((0, 104, 204, 306), [[], [], []], 102),
    ],
)
def test_an_odd_first_step_is_listed_but_not_counted(tmp_path, edges, flags, typical):
    run = load(tmp_path, busy(*edges))
    assert run.steps()["flags"].tolist() == flags
    assert run.typical_step_us == typical


def test_a_marker_around_nothing_is_flagged_but_counts_when_it_is_chosen(tmp_path):
    run = load(tmp_path, busy(0, 100, 200).span("ProfilerStep#3", 200, 203))
    assert run.steps()["flags"].tolist() == [[], [], ["empty"]]
    assert run.typical_step_us == 100
    assert run.select(steps=[3]).typical_step_us == 3


def test_without_markers_the_last_optimizer_ends_a_step(tmp_path):
    trace = Handmade()
    for at in (0, 100, 200):
        trace.op("aten::mm", at, at + 10).op(NODE, at + 20, at + 50, AUTOGRAD).kernel(at, at + 5, at + 60)
        trace.span("Optimizer.step#Muon.step", at + 60, at + 80).span(
            "Optimizer.step#Adam.step", at + 80, at + 100
        )
    assert load(tmp_path, trace).steps()["duration_us"].tolist() == [100, 100, 100]


def test_a_step_marker_of_the_users(tmp_path):
    trace = (
        Handmade()
        .span("iteration 7", 0, 90)
        .span("iteration 8", 95, 190)
        .kernel(0, 5, 50)
        .kernel(95, 100, 150)
    )
    assert load(tmp_path, trace).steps()["duration_us"].tolist() == [190]
    assert load(tmp_path, trace, step_marker="iteration").steps()["duration_us"].tolist() == [90, 100]
    with pytest.raises(TracekitError, match="no span has 'epoch'"):
        load(tmp_path, trace, step_marker="epoch")


def test_a_closure_is_not_the_optimizers_time(tmp_path):
    trace = Handmade().steps(0, 100).span("Optimizer.step#Adam.step", 0, 100).op("aten::mm", 0, 30)
    run = load(tmp_path, trace.op(NODE, 30, 70, AUTOGRAD).kernel(90, 95, 100))
    assert run.dispatch().set_index("owner")["host_us"].to_dict() == {
        "operator": 30,
        "autograd": 40,
        "optimizer": 30,
    }
    assert ledger_of(run) == {"compute": 5, "host_dispatch": 95}


@pytest.mark.parametrize("choice", [{"window": 2}, {"ranks": [3]}, {"steps": [9]}])
def test_choosing_what_is_not_there_lists_what_is(tmp_path, choice):
    with pytest.raises(TracekitError, match="Choose among"):
        load(tmp_path, busy(0, 100), **choice)


def test_without_steps_a_thread_that_only_polls_does_not_lengthen_the_trace(tmp_path):
    trace = Handmade().kernel(0, 5, 90).call("cudaDeviceSynchronize", 10, 100)
    trace.call("cudaEventQuery", 5000, 5010, tid=9)
    assert load(tmp_path, trace).steps()["duration_us"].tolist() == [100]


def test_without_steps_a_thread_whose_kernels_are_lost_lengthens_the_trace(tmp_path):
    trace = Handmade().kernel(0, 5, 90, tid=2).call("cudaLaunchKernel", 995, 1000)
    assert load(tmp_path, trace).steps()["duration_us"].tolist() == [1000]
