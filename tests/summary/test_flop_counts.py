"""FLOP counts on real CPU profiles, against torch's own counter."""

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.flop_counter import FlopCounterMode

from tests.support.profiled import profiled
from tracekit.summary.flop_counts import _CAUSAL_AT, _CONTRACTION_AT, count
from tracekit.summary.shapes import Inputs


def backward_of(module, *shape):
    return lambda: module(torch.ones(shape, requires_grad=True)).sum().backward()


def autocast_linear():
    with torch.autocast("cpu", torch.bfloat16):
        (torch.ones(8, 16) @ torch.ones(16, 4)).sum()


def attention(causal=False):
    query, key = torch.ones(2, 4, 24, 8, requires_grad=True), torch.ones(2, 4, 24 if causal else 40, 8)
    scaled_dot_product_attention(query, key, key, is_causal=causal).sum().backward()


def unfused_attention():
    with sdpa_kernel(SDPBackend.MATH):
        attention()


def total_flops(run):
    found = run.flops()
    return (found["gflop"] * found["calls"]).sum() * 1e9


WORKLOADS = {
    "linear": backward_of(nn.Sequential(nn.Linear(16, 32), nn.Linear(32, 8, bias=False)), 3, 5, 16),
    "batched": lambda: torch.baddbmm(torch.ones(1), torch.ones(3, 40, 50), torch.ones(3, 50, 60)),
    "autocast": autocast_linear,
    "conv2d": backward_of(nn.Conv2d(3, 8, (3, 5), stride=(2, 3), padding=(1, 2), dilation=2), 2, 3, 20, 31),
    "conv1d, weight only": lambda: nn.Conv1d(3, 8, 3, stride=2)(torch.ones(2, 3, 21)).sum().backward(),
    "conv3d": backward_of(nn.Conv3d(2, 4, 3), 1, 2, 6, 7, 8),
    "transposed": backward_of(nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1), 2, 4, 7, 9),
    "grouped": lambda: nn.Conv2d(8, 16, 3, groups=4)(torch.ones(2, 8, 9, 9)),
    "unfused attention": unfused_attention,
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_flops_agree_with_torchs_counter(tmp_path, name):
    with FlopCounterMode(display=False) as counter:
        WORKLOADS[name]()
    assert total_flops(profiled(tmp_path, WORKLOADS[name])) == pytest.approx(
        counter.get_total_flops(), rel=1e-9
    )


def test_fused_attention_agrees_with_torchs_formulas(tmp_path):
    """The counter knows the formulas, but does not apply them to the CPU's kernel."""
    from torch.utils.flop_counter import sdpa_backward_flop_count, sdpa_flop_count

    for causal, length, share in [(False, 40, 1), (True, 24, 25 / 48)]:
        query, key = (2, 4, 24, 8), (2, 4, length, 8)
        expected = sdpa_flop_count(query, key, key) + sdpa_backward_flop_count(query, query, key, key)
        run = profiled(tmp_path, lambda causal=causal: attention(causal))
        assert total_flops(run) == pytest.approx(expected * share, rel=1e-9)


@pytest.mark.parametrize("name", _CAUSAL_AT)
def test_is_causal_is_read_where_torchs_schemas_put_it(name):
    for suffix in ("", "_backward"):
        operator = f"_scaled_dot_product_{name}{suffix}"
        arguments = [one.name for one in getattr(torch.ops.aten, operator).default._schema.arguments]
        masked, full = (
            count(
                f"aten::{operator}",
                Inputs(
                    [[1, 1, 3, 4]] * 4,
                    ["float"] * 4,
                    [str(causal and one == "is_causal") for one in arguments],
                ),
            )
            for causal in (True, False)
        )
        assert masked.flops * 9 == full.flops * 6


@pytest.mark.parametrize(
    ("left", "right", "offsets", "products"),
    [
        ((48, 16), (3, 16, 32), [8, 24, 48], [(8, 16, 32), (16, 16, 32), (24, 16, 32)]),
        ((16, 48), (48, 32), [8, 24, 48], [(16, 8, 32), (16, 16, 32), (16, 24, 32)]),
        ((3, 16, 32), (32, 48), [8, 24, 48], [(16, 32, 8), (16, 32, 16), (16, 32, 24)]),
        ((3, 8, 16), (3, 16, 32), None, [(8, 16, 32)] * 3),
    ],
)
def test_a_grouped_product_counts_as_its_groups_do(left, right, offsets, products):
    a, b = (torch.ones(shape, dtype=torch.bfloat16) for shape in (left, right))
    with torch.profiler.profile(record_shapes=True) as profile:
        result = torch._grouped_mm(a, b, offsets and torch.tensor(offsets, dtype=torch.int32))
    (event,) = (one for one in profile.events() if one.name == "aten::_grouped_mm")
    found = count(event.name, Inputs(event.input_shapes, event.input_dtypes, []))
    assert found.flops == sum(2 * m * k * n for m, k, n in products)
    assert found.bytes == a.nbytes + b.nbytes + result.nbytes


def test_the_second_scaled_product_is_read_as_its_schema_says():
    arguments = [one.name for one in torch.ops.aten._scaled_mm_v2.default._schema.arguments]
    assert arguments[:2] == ["self", "mat2"] and arguments[_CONTRACTION_AT] == "contraction_dim"

    def counted(contracted, dtype="c10::Float8_e4m3fn"):
        values = [contracted if name == "contraction_dim" else "" for name in arguments]
        return count("aten::_scaled_mm_v2", Inputs([[32, 64], [64, 64]], [dtype] * 2, values))

    assert counted("[]").flops == 2 * 32 * 64 * 64
    assert counted("[0, 0]") is None and counted("[]", "c10::Float4_e2m1fn_x2") is None
