"""FLOP counts and detail tables on real CPU profiles, against torch's own counter."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import tracekit
from tracekit.analysis.flop_counts import _CAUSAL_AT, count
from tracekit.analysis.shapes import Inputs


def rows(frame, *columns):
    return [tuple(row) for row in frame[list(columns)].to_numpy().tolist()]


def profiled(folder, step, **options):
    step()
    with torch.profiler.profile(record_shapes=True, **options) as profile:
        step()
    profile.export_chrome_trace(str(folder / "trace.json"))
    return tracekit.load(folder)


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


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.block = nn.Linear(64, 128), nn.Sequential(nn.Linear(128, 256), nn.Tanh())

    def forward(self, x):
        with torch.profiler.record_function("stem"):
            x = self.first(x)
        return checkpoint(self.block, x, use_reentrant=False)


def test_a_real_profile_with_stacks_and_memory(tmp_path):
    net = Net()

    def step():
        net(torch.ones(32, 64)).sum().backward()
        kept = torch.zeros(1000, 1000)
        del kept

    run = profiled(tmp_path, step, with_stack=True, profile_memory=True)
    operators, modules = run.operators(), run.modules().set_index("module")
    assert operators["total_us"].sum() == pytest.approx(run.ledger()["compute_us"][0])
    (first,) = operators.query("operator == 'aten::linear' and shapes == '[32,64] [128,64] [128]'").to_dict(
        "records"
    )
    assert first["backward_device_us"] > 0 and "aten::mm" not in set(operators["operator"])
    assert modules["parent"].to_dict() == {
        "Net_0": "",
        "Linear_0": "Net_0",
        "Sequential_0": "Net_0",
        "Linear_1": "Sequential_0",
        "Tanh_0": "Sequential_0",
    }
    assert modules["calls"][["Linear_0", "Linear_1"]].tolist() == [1, 2]
    assert modules["total_us"]["Linear_0"] == pytest.approx(first["total_us"])
    assert modules["total_us"]["Net_0"] == pytest.approx(modules["self_us"].sum())
    stem = run.annotations().set_index("annotation").loc["stem"]
    assert stem["device_us"] + stem["backward_device_us"] == pytest.approx(first["total_us"])
    assert any(
        f"{Path(__file__).name}(" in one and one.endswith("forward") for one in run.source_lines()["source"]
    )
    assert rows(run.memory_at_peak(), "operator", "size_bytes")[0] == ("aten::zeros", 4_000_000)
