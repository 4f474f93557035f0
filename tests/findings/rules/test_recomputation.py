"""A handmade GPU trace for the figures, and real CPU profiles for what is and is not recomputation."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.findings.rules.finding import finding_of, findings_of
from tests.support.handmade import AUTOGRAD, Handmade, load
from tests.support.profiled import profiled
from tests.support.training import A100, GEMM, SQUARE
from tracekit.loaded import job_of
from tracekit.summary.avoidable.rows import Reason

GIB = 2**30


def job(peak_gib=None):
    """Forward takes 200 us, again in backward, whose own product takes 500."""
    memory = {"device_memory": {"peak_bytes": peak_gib * GIB, "capacity_bytes": 40 * GIB}} if peak_gib else {}
    trace = Handmade(deviceProperties=[{"id": 0, "name": A100}], tracekit=memory)
    for step in (1, 2):
        trace.step(step).op("aten::mm", 5, 15, **SQUARE, **{"Sequence number": step}).kernel(7, 20, 220, GEMM)
        trace.backward("MmBackward0", 20, 70, step).op("MmBackward0", 21, 69, AUTOGRAD)
        trace.op("aten::mm", 25, 35, AUTOGRAD, **SQUARE, **{"Sequence number": 100 + step})
        trace.kernel(27, 220, 420, GEMM, tid=AUTOGRAD)
        trace.op("aten::mm", 45, 55, AUTOGRAD, **SQUARE).kernel(47, 420, 920, GEMM, tid=AUTOGRAD)
        trace.call("cudaDeviceSynchronize", 80, 925)
    return trace


def test_its_cost_stands_beside_the_free_memory(tmp_path):
    run = load(tmp_path, job(peak_gib=10))
    finding = finding_of(run, "recomputation")
    assert finding["saving_us"] == pytest.approx(200)
    assert "33% of the counted FLOPs" in finding["evidence"]
    assert "26.1 GiB is free" in finding["evidence"]  # 40 less 5% for CUDA, 5% for fragments, and 10
    (rank,) = run.utilisation().to_dict("records")
    assert (rank["flops_utilisation"], rank["model_flops_utilisation"]) == pytest.approx((6 / 312, 4 / 312))


def test_unknown_memory_is_said_to_be_unknown(tmp_path):
    assert "do not show how much memory" in finding_of(load(tmp_path, job()), "recomputation")["evidence"]


def test_a_full_gpu_needs_it(tmp_path):
    assert not findings_of(load(tmp_path, job(peak_gib=37)), "recomputation")


def gradient_penalty(model, x):
    (gradient,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    return gradient.square()


def second_order(model, x):
    gradients = torch.autograd.grad(model(x).sum(), list(model.parameters()), create_graph=True)
    return sum(gradient.square().sum() for gradient in gradients)


@pytest.mark.parametrize(
    ("forward", "passes_repeated"),
    [
        (lambda model, x: model(x), 0),
        (lambda model, x: checkpoint(model, x, use_reentrant=True), 1),
        (lambda model, x: checkpoint(model, x, use_reentrant=False), 1),
        (gradient_penalty, 0),
        (second_order, 0),
    ],
)
def test_only_a_repeated_forward_is_left_out_of_the_models_flops(tmp_path, forward, passes_repeated):
    model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 8), nn.Tanh())
    x = torch.ones(4, 16, requires_grad=True)
    run = profiled(tmp_path, lambda: forward(model, x).sum().backward())
    rows = job_of(run).gather("products")
    repeated = ((rows["flops"] - rows["model_flops"]) * rows["calls"]).sum()
    assert repeated == passes_repeated * 2 * 4 * (16 * 32 + 32 * 8)
    assert (job_of(run).gather("avoidable")["reason"] == Reason.RECOMPUTATION).any() == bool(passes_repeated)
