"""Large costs that no rule knows. A step takes 100 ms."""

import pytest

from tests.findings.rules.finding import finding_of, findings_of
from tests.support import simulator as sim
from tests.support.handmade import Handmade, load
from tests.support.sampled import at, places, sampled
from tests.support.simulated import run_of
from tracekit.loaded import hotspots_of
from tracekit.report.overview import verdict

STEP = 100_000


def job(folder, operator, each_us, lines=(7, 7), on_gpu=False, function="train"):
    """An operator runs twice before a matrix product."""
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
        ("aten::div", 10_000, (5, 7)),
        ("aten::_log_softmax", 20_000, (7, 7)),
        ("aten::mkldnn_rnn_layer", 20_000, (7, 7)),
    ],
    ids=["small", "spread over lines", "a loss", "a recurrent layer"],
)
def test_ordinary_work_is_no_finding(tmp_path, operator, each_us, lines):
    assert not findings_of(job(tmp_path, operator, each_us, lines), "hotspot")


def test_a_formula_over_consecutive_lines_counts_as_a_whole(tmp_path):
    """Each line takes 10%, and trains: its operator has a backward pass."""
    samples = sampled((20, at(7)), (10_020, at(8)), (20_020, at(9)))
    trace = Handmade(backend="gloo", tracekit={"samples": samples}).op("aten::mm", 20_000, 80_000)
    for number in (0, 1):
        trace.op("aten::div", 10_000 * number, 10_000 * number + 5000, **{"Sequence number": number})
        start, node = 80_000 + 5000 * number, {"Sequence number": number, "Fwd thread id": 1}
        trace.op("autograd::engine::evaluate_function: DivBackward0", start, start + 5000, **node)
        trace.op("aten::mul", start, start + 5000)
    finding = finding_of(load(tmp_path, trace.steps(0, STEP)), "hotspot")
    assert {line for line, _ in places(finding)} == {7, 8}
    assert finding["saving_us"] == pytest.approx(20_000, rel=0.01)


def test_an_operator_that_takes_most_of_the_step_does_not_set_its_own_standard(tmp_path):
    """The batched product has a hundredth of the other's FLOPs, and takes nine times as long."""
    trace = Handmade(backend="gloo", tracekit={"samples": sampled((20, at(7)), (90_020, at(9)))})
    trace.op("aten::bmm", 0, 90_000, **{"Input Dims": [[10, 100, 100]] * 2, "Input type": ["float"] * 2})
    trace.op("aten::mm", 90_000, STEP, **{"Input Dims": [[1000, 1000]] * 2, "Input type": ["float"] * 2})
    assert places(finding_of(load(tmp_path, trace.steps(0, STEP)), "hotspot"))[0][0] == 7


def test_a_job_with_no_fault_is_told_its_lines_and_what_that_rests_on(tmp_path):
    text = verdict(job(tmp_path, "aten::div", 4000))
    assert "the step goes to train.py:9 (92%), train.py:7 (8%)" in text
    assert "rests on 1 step without shapes" in text


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_function_that_does_only_side_work_counts_as_a_whole(tmp_path, on_gpu):
    """Each of its lines takes 10%, which alone is no finding."""
    run = job(tmp_path, "aten::div", 10_000, lines=(7, 8), on_gpu=on_gpu, function="log_statistics")
    finding = finding_of(run, "hotspot")
    assert "in `log_statistics`" in finding["title"] and "no backward pass" in finding["evidence"]
    assert finding["saving_us"] == pytest.approx(20_000, rel=0.01)


def products(extra, steps=1):
    """Line 9 multiplies matrices of side 1,000 for 60 ms. `extra` may give a side, for 40 ms at line 7."""
    calls, bounds = [], [0]
    for step in range(steps):
        start = bounds[-1]
        calls += [(9, 1000, start, start + 60_000)]
        calls += [(7, extra(step), start + 60_000, start + STEP)] if extra(step) else []
        bounds.append(calls[-1][-1])
    samples = sampled(*((start + 20, at(line)) for line, _, start, _ in calls))
    trace = Handmade(backend="gloo", tracekit={"samples": samples})
    for _, side, start, end in calls:
        trace.op("aten::mm", start, end, **{"Input Dims": [[side, side]] * 2, "Input type": ["float"] * 2})
    return trace.steps(*bounds)


def test_a_product_is_held_against_the_rate_of_the_others(tmp_path):
    """Side 800 has 0.51 of line 9's FLOPs. Side 200 has 0.008 of them, and 0.04 of its bytes."""
    assert load(tmp_path, products(extra=lambda _: 800)).findings().empty
    finding = finding_of(load(tmp_path, products(extra=lambda _: 200)), "hotspot")
    assert [line for line, _ in places(finding)] == [7]
    assert finding["saving_us"] == pytest.approx(40_000 - 0.04 * 60_000, rel=0.01)
    assert "FLOPs and bytes" in finding["evidence"]


def test_work_that_only_some_steps_do_is_a_hotspot_however_quick_its_products(tmp_path):
    run = load(tmp_path, products(steps=5, extra=lambda step: 900 if step in (1, 3) else None))
    finding = finding_of(run, "hotspot")
    assert places(finding) == [(7, pytest.approx(2 * 40_000 / 5, rel=0.01))]
    assert finding["saving_us"] == pytest.approx(2 * 40_000 / 5, rel=0.01)


def test_without_rules_a_slow_rank_is_a_hotspot_and_with_them_it_is_claimed_once(tmp_path):
    run, _ = run_of(sim.Job(sim.DDP(), faults=[sim.SlowHost(80, ranks=[2])]), tmp_path)
    (found,) = hotspots_of(run).to_dict("records")
    assert (found["kind"], found["ranks"]) == ("hotspot", [2])
    assert found["saving_us"] == pytest.approx(80_000, rel=0.05)
    assert run.findings()["kind"].tolist() == ["straggler"]


def test_an_all_clear_names_a_large_layer_whose_flops_are_unknown(tmp_path):
    trace = Handmade(backend="gloo", tracekit={"samples": sampled((20, at(7)), (90_020, at(9)))})
    trace.op("aten::lstm", 0, 90_000, **{"Input Dims": [[100, 100]], "Input type": ["float"]})
    trace.op("aten::mm", 90_000, STEP, **{"Input Dims": [[100, 100]] * 2, "Input type": ["float"] * 2})
    text = verdict(load(tmp_path, trace.steps(0, STEP)))
    assert "90% of the step, in `aten::lstm`, has no count of FLOPs" in text
