"""A handmade GPU trace for the figures, and real CPU profiles for what is and is not attention."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import dropout, scaled_dot_product_attention

from tests.findings.rules.finding import finding_of
from tests.support.handmade import AUTOGRAD, Handmade, load
from tests.support.profiled import profiled
from tracekit.loaded import job_of
from tracekit.summary.avoidable.rows import Reason


def test_the_work_between_the_products_and_its_gradient_are_saved(tmp_path):
    trace = Handmade()
    for step in (1, 2):
        number = 10 * step
        trace.step(step).op("aten::bmm", 5, 15, **{"Sequence number": number}).kernel(7, 20, 120)
        trace.op("aten::softmax", 20, 30, **{"Sequence number": number + 1, "Input Dims": [[8, 512, 512]]})
        trace.kernel(22, 120, 320, "softmax_warp_forward")
        trace.op("aten::bmm", 35, 45, **{"Sequence number": number + 2}).kernel(37, 320, 420)
        trace.backward("BmmBackward0", 50, 60, number + 2).kernel(52, 420, 620, tid=AUTOGRAD)
        trace.backward("SoftmaxBackward0", 65, 75, number + 1)
        trace.kernel(67, 620, 920, "softmax_warp_backward", tid=AUTOGRAD)
        trace.call("cudaDeviceSynchronize", 80, 925)
    finding = finding_of(load(tmp_path, trace), "attention_backend")
    assert finding["saving_us"] == pytest.approx(200 + 300) and finding["saving_basis"] == "estimate"
    assert "[8,512,512]" in finding["evidence"] and "scaled_dot_product_attention" in finding["advice"]


def written_out(x, chance=0.0):
    return dropout((x @ x.mT / 4).softmax(-1), chance) @ x


def math_backend(x):
    with sdpa_kernel(SDPBackend.MATH):
        return scaled_dot_product_attention(x, x, x)


@pytest.mark.parametrize(
    ("function", "reasons"),
    [
        (written_out, {Reason.UNFUSED_ATTENTION}),
        (math_backend, {Reason.ATTENTION_FALLBACK}),
        (lambda x: scaled_dot_product_attention(x, x, x), set()),
        (lambda x: written_out(x, chance=0.1), set()),  # the CPU's fused kernel has no dropout
        (lambda x: (x @ x.mT).log_softmax(-1) @ x, set()),
        (lambda x: ((x @ x.mT) @ torch.ones(24, 24)).softmax(-1) @ x, set()),
    ],
)
def test_only_attention_that_could_be_fused_is_marked(tmp_path, function, reasons):
    x = torch.ones(2, 4, 24, 8, requires_grad=True)
    run = profiled(tmp_path, lambda: function(x).sum().backward())
    assert set(job_of(run).gather("avoidable")["reason"]) == reasons
