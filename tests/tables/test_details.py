"""What holds for all the tables that read each file again."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tracekit
from tests.support import simulator as sim
from tests.support.handmade import load, rows
from tests.support.profiled import profiled
from tests.support.training import on_gpu
from tracekit.loaded import TABLES

NAMES = [
    *("operators", "annotations", "modules", "source_lines", "flops", "utilisation", "occupancy", "copies"),
    *("sequences", "memory", "memory_peaks", "memory_at_peak"),
]


def test_ranks_and_steps_are_averaged_as_chosen(tmp_path):
    job = sim.Job(sim.DDP(ranks=2), faults=[sim.SlowGpu(3, "flash_fwd", ranks=[1])], jitter=0)
    sim.simulate(job, tmp_path)
    run = tracekit.load(tmp_path, jobs=1)
    for part, factor in [(run, 2), (run.select(ranks=[0]), 1), (run.select(ranks=[1], steps=[2]), 3)]:
        (time,) = part.operators().query("operator == 'aten::_flash_attention_forward'")["device_us"]
        assert time == pytest.approx(factor * 3 * 25_000 / 4)


@pytest.mark.parametrize(
    "junk", [None, 5, "x", [[], 3, ["a"], [[1]]], [[2, 3], [4, 5]], [[10**30, 2], [2, 2]]]
)
def test_odd_arguments_and_absent_events_give_empty_tables(tmp_path, junk):
    keys = ("Input Dims", "Input type", "Concrete Inputs", "Call stack", "Fwd thread id")
    trace, args = on_gpu().step(1), dict.fromkeys((*keys, "bytes", "blocks per SM"), junk)
    operators = ["mm", "convolution", "convolution_backward", "_scaled_dot_product_flash_attention"]
    for place, name in enumerate(operators):
        trace.op(f"aten::{name}", 20 * place, 20 * place + 10, **args)
        trace.kernel(20 * place + 1, 100 * place + 5, 100 * place + 55, "kernel", args=args)
    run = load(tmp_path, trace)
    assert all(list(run.table(name).columns) == list(TABLES[name].columns) for name in NAMES)
    for name, option in [
        ("flops", "shapes"),
        ("modules", "--stacks"),
        ("source_lines", "--stacks"),
        ("memory", "--memory"),
    ]:
        assert run.table(name).empty and option in TABLES[name].needs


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
