"""One CPU step of 100 ms: a matrix product, and then an update."""

import pytest

from tests.findings.rules.finding import finding_of
from tests.support.handmade import Handmade, load

STEP = 100_000


def job(folder, update_us, operator="aten::addcdiv_", optimizer="AdamW"):
    start = STEP - update_us
    trace = Handmade(backend="gloo").steps(0, STEP).op("aten::mm", 0, start)
    return load(folder, trace.span(f"Optimizer.step#{optimizer}.step", start, STEP).op(operator, start, STEP))


def test_a_long_update_in_separate_operators(tmp_path):
    finding = finding_of(job(tmp_path, 30_000), "host_bound")
    assert "`fused=True` to `AdamW`" in finding["advice"]
    assert (finding["saving_basis"], finding["saving_us"]) == ("estimate", pytest.approx(20_000, rel=0.01))


def test_what_runs_between_backward_and_the_update_is_not_the_optimizers(tmp_path):
    trace = Handmade(backend="gloo").steps(0, STEP).op("aten::mm", 0, 30_000)
    trace.op("autograd::engine::evaluate_function: MmBackward0", 30_000, 60_000).op(
        "aten::mm", 30_001, 59_999
    )
    trace.op("aten::histogram", 60_000, 95_000)
    trace.span("Optimizer.step#AdamW.step", 95_000, STEP).op("aten::addcdiv_", 95_000, STEP)
    assert load(tmp_path, trace).findings().empty


@pytest.mark.parametrize(
    "update",
    [
        {"update_us": 10_000},
        {"update_us": 30_000, "operator": "aten::_fused_adamw_"},
        {"update_us": 30_000, "operator": "aten::add_", "optimizer": "SGD"},
    ],
    ids=["short", "fused", "one term"],
)
def test_an_update_with_little_to_gain_is_no_finding(tmp_path, update):
    assert job(tmp_path, **update).findings().empty
