"""One step of 100 ms, in which an operator runs twice before a matrix product."""

import pytest

from tests.findings.rules.finding import finding_of, findings_of
from tests.support.handmade import Handmade, load
from tests.support.sampled import at, places, sampled
from tracekit.report.overview import verdict

STEP = 100_000


def job(folder, operator, each_us, lines=(7, 7), on_gpu=False, function="train"):
    calls = [(operator, 0, each_us), (operator, each_us, 2 * each_us), ("aten::mm", 2 * each_us, STEP)]
    stacks = [*(at(line, function=function) for line in lines), at(9)]
    samples = [(start + 20, stack) for (_, start, _), stack in zip(calls, stacks, strict=True)]
    trace = Handmade(backend="nccl" if on_gpu else "gloo", tracekit={"samples": sampled(*samples)})
    for name, start, end in calls:
        trace.op(name, start + 10, start + 40 if on_gpu else end)
        if on_gpu:
            trace.kernel(start + 12, start + 20, end, "gemm" if name == "aten::mm" else "elementwise_kernel")
            trace.call("cudaDeviceSynchronize", start + 50, end)
    return load(folder, trace.steps(0, STEP))


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_simple_operator_that_takes_much_of_the_step_on_one_line(tmp_path, on_gpu):
    finding = finding_of(job(tmp_path, "aten::div", 20_000, on_gpu=on_gpu), "hotspot")
    assert "`aten::div`" in finding["title"] and "train.py:7" in finding["title"]
    assert finding["saving_basis"] == "bound"
    assert finding["saving_us"] == pytest.approx(40_000, rel=0.01)
    assert places(finding) == [(7, pytest.approx(40_000, rel=0.01))]


@pytest.mark.parametrize(
    ("operator", "each_us", "lines"),
    [
        ("aten::div", 5000, (7, 7)),
        ("aten::div", 10_000, (7, 8)),
        ("aten::_log_softmax", 20_000, (7, 7)),
        ("aten::mkldnn_rnn_layer", 20_000, (7, 7)),
    ],
    ids=["small", "spread over lines", "a loss", "a recurrent layer"],
)
def test_ordinary_work_is_no_finding(tmp_path, operator, each_us, lines):
    assert not findings_of(job(tmp_path, operator, each_us, lines), "hotspot")


def test_a_compute_bound_job_is_told_the_line_of_its_leading_operator(tmp_path):
    assert "`aten::mm` runs mostly in `train` (train.py:9)." in verdict(job(tmp_path, "aten::div", 1000))


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_function_that_does_only_side_work_counts_as_a_whole(tmp_path, on_gpu):
    """Each of its lines takes 10%, which alone is no finding."""
    run = job(tmp_path, "aten::div", 10_000, lines=(7, 8), on_gpu=on_gpu, function="log_statistics")
    finding = finding_of(run, "hotspot")
    assert "in `log_statistics`" in finding["title"] and "No gradient" in finding["evidence"]
    assert finding["saving_us"] == pytest.approx(20_000, rel=0.01)
