import pytest

from tests.support.handmade import load, rows
from tests.support.training import SQUARE, on_gpu


def test_the_roofline(training_run):
    (found,) = training_run.flops().to_dict("records")
    expected = {
        "gflop": 2,
        "tflop_per_s": 2e9 / 40e-6 / 1e12,
        "gb_per_s": 6e6 / 40e-6 / 1e9,
        "roof_share": 50 / 312,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert (found["precision"], found["bound"]) == ("bf16", "compute")
    (slow_memory,) = training_run.flops({"memory": 300}).to_dict("records")
    assert (slow_memory["bound"], slow_memory["roof_share"], slow_memory["lost_us"]) == ("memory", 0.5, 40)


@pytest.mark.parametrize(
    ("kernel", "precision"),
    [
        ("ampere_sgemm_128x64_nn", "fp32"),
        ("cutlass_80_tensorop_s1688gemm_128x64", "tf32"),
        ("custom", "float"),
    ],
)
def test_floats_are_rated_by_the_kernel_and_subclasses_by_local_shapes(tmp_path, kernel, precision):
    floats = {"Input type": ["float", "float"]}
    trace = on_gpu().step(1).op("aten::mm", 10, 40, **floats, **{"Input Dims": [[8000, 1000], [1000, 1000]]})
    trace.op("PythonSubclass", 12, 37).op("aten::mm", 15, 25, **SQUARE | floats)
    run = load(tmp_path, trace.kernel(17, 20, 120, kernel))
    assert rows(run.flops(), "precision", "gflop", "calls") == [(precision, 2, 1)]
