"""Two steps of 1,000 us on an A100, whose peak is 312 TFLOP/s."""

import json

import pytest

from tests.support.command import cli, output_of
from tests.support.handmade import load
from tests.support.training import GEMM, SQUARE, on_gpu, training
from tracekit.report import overview


def test_the_report_gives_utilisation_and_rates(tmp_path):
    """Each step has two products of 2 GFLOP."""
    training().write(tmp_path)
    sizes = ["--samples-per-step", "8", "--tokens-per-step", "4096"]
    figures = json.loads(output_of("analyze", tmp_path, *sizes, "--json"))["throughput"]
    expected = {"model_flops_utilisation": 4 / 312, "samples_per_s": 8000, "tokens_per_s": 4_096_000}
    assert {key: figures[key] for key in expected} == pytest.approx(expected)
    assert not figures["compute_bound"]
    text = " ".join(output_of("analyze", tmp_path, *sizes, "--peaks", "bf16=40").split())
    assert "8,000 samples per second; 4,096,000 tokens per second; model FLOPs utilisation 10.0%" in text
    assert "per second" not in output_of("analyze", tmp_path, "--markdown")


def test_an_unknown_gpu_gets_no_utilisation(tmp_path):
    assert "Throughput" not in overview.about(load(tmp_path, training("A new GPU")))


def test_a_compute_bound_job_is_told_what_leads_its_compute(tmp_path):
    trace = on_gpu()
    for step in (1, 2):
        trace.step(step).op("aten::mm", 0, 8, **SQUARE).kernel(1, 10, 745, GEMM)
        trace.kernel(10, 745, 990, "flash_fwd_kernel").call("cudaDeviceSynchronize", 20, 995)
    verdict = overview.verdict(load(tmp_path, trace))
    assert "compute takes 98% of the step, led by matrix products (75% of it) and attention (25%)" in verdict


@pytest.mark.parametrize("size", ["0", "-1", "nan", "inf"])
def test_a_size_must_be_positive(tmp_path, size):
    result = cli("analyze", training().write(tmp_path), f"--tokens-per-step={size}")
    assert result.status == 2 and "positive number of tokens" in " ".join(result.err.split())
