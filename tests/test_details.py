"""The tables that read each file again: on a trace small enough to check by eye, and on real CPU profiles."""

import json
import math
import subprocess
import sys

import pytest
import torch

import tracekit
from tests.support import simulator as sim
from tracekit.analysis.gpu_peaks import parse_peaks, peaks_of
from tracekit.analysis.tensor_cores import tensor_cores
from tracekit.run import TABLES

NAMES = [
    *("operators", "annotations", "modules", "source_lines", "flops", "utilisation", "occupancy", "copies"),
    *("sequences", "memory", "memory_peaks", "memory_at_peak"),
]
MAIN, AUTOGRAD = 1, 2
GEMM = "ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_tn"
SQUARE = {"Input Dims": [[1000, 1000], [1000, 1000]], "Input type": ["c10::BFloat16"] * 2}


class Sketch:
    """Made-up events of one rank, in microseconds from the start of the current step."""

    def __init__(self):
        self.events, self.zero = [], 0

    def span(self, name, start, length, thread=MAIN, category="cpu_op", args=None):
        where = {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread}
        self.events.append(where | {"ts": self.zero + start, "dur": length, "args": args or {}})

    def frame(self, name, start, length):
        self.span(name, start, length, category="python_function")

    def kernel(self, name, launch, start, length, thread=MAIN, category="kernel", args=None):
        tie = {"correlation": len(self.events) + 1}
        call = "cudaLaunchKernel" if category == "kernel" else "cudaMemcpyAsync"
        self.span(call, launch, 1, thread, "cuda_runtime", tie)
        self.span(name, start, length, 7, category, tie | {"device": 0, "stream": 7} | (args or {}))

    def allocate(self, at, address, size, total, thread=MAIN):
        args = {"Device Type": 1, "Device Id": 0, "Addr": address, "Bytes": size, "Total Allocated": total}
        where = {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "pid": 1, "tid": thread}
        self.events.append(where | {"ts": self.zero + at, "args": args | {"Total Reserved": 9000}})

    def node(self, name, start, length, number, maker=1):
        args = {"Sequence number": number, "Fwd thread id": maker}
        self.span(f"autograd::engine::evaluate_function: {name}", start, length, AUTOGRAD, args=args)

    def step(self, index):
        self.zero = 1000 * index
        self.span(f"ProfilerStep#{index}", 0, 1000, category="user_annotation")

    def load(self, folder, gpu="NVIDIA A100-SXM4-40GB", **options):
        devices = [{"id": 0, "name": gpu, "totalGlobalMem": 40_000}]
        (folder / "trace.json").write_text(
            json.dumps({"deviceProperties": devices, "traceEvents": self.events})
        )
        return tracekit.load(folder, **options)


def training():
    sketch = Sketch()
    for index in (1, 2):
        sketch.step(index)
        sketch.frame("train.py(10): step", 1, 990)
        sketch.span("aten::to", 2, 6)
        sketch.kernel(
            "Memcpy HtoD (Pinned -> Device)", 3, 10, 5, category="gpu_memcpy", args={"bytes": 100_000}
        )
        sketch.span("encoder", 20, 80, category="user_annotation")
        sketch.span("encoder", 21, 60, category="user_annotation")
        sketch.frame("nn.Module: Net_0", 22, 56)
        sketch.frame("model.py(5): forward", 23, 54)
        sketch.frame("nn.Module: Linear_0", 24, 20)
        sketch.frame("torch/nn/modules/linear.py(100): forward", 25, 18)
        sketch.span("aten::mm", 30, 10, args=SQUARE | {"Sequence number": 10 * index})
        sketch.kernel(GEMM, 32, 40, 20, args={"est. achieved occupancy %": 25, "blocks per SM": 0.5})
        sketch.allocate(31, 1, 300 * index, 1000 + 300 * index)
        sketch.span("aten::relu", 50, 10, args={"Sequence number": 10 * index + 1})
        sketch.kernel("relu_kernel", 52, 70, 10, args={"est. achieved occupancy %": 100, "blocks per SM": 4})
        sketch.allocate(51, 2, 50, 1050 + 300 * index)
        sketch.allocate(55, 2, -50, 1000 + 300 * index)
        sketch.node("ReluBackward0", 200, 20, 10 * index + 1)
        sketch.span("aten::threshold_backward", 205, 10, AUTOGRAD)
        sketch.kernel("relu_kernel", 207, 210, 30, AUTOGRAD, args={"est. achieved occupancy %": 100})
        sketch.node("MmBackward0", 300, 40, 10 * index)
        sketch.span("aten::mm", 305, 10, AUTOGRAD, args=SQUARE)
        sketch.allocate(306, 2, 200, 1200 + 300 * index, AUTOGRAD)
        sketch.kernel(
            GEMM, 307, 310, 60, AUTOGRAD, args={"est. achieved occupancy %": 25, "blocks per SM": 0.5}
        )
        sketch.span("c10d::allreduce_", 320, 10, AUTOGRAD)
        sketch.kernel("ncclDevKernel_AllReduce", 322, 400, 100, AUTOGRAD)
        sketch.allocate(500, 1, -300 * index, 1200)
        sketch.allocate(501, 2, -200, 1000)
    return sketch


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return training().load(tmp_path_factory.mktemp("sketch"))


def rows(frame, *columns):
    return [tuple(row) for row in frame[list(columns)].to_numpy().tolist()]


def test_backward_is_charged_to_its_forward(run):
    columns = (
        "operator",
        "shapes",
        "calls",
        "host_us",
        "device_us",
        "backward_host_us",
        "backward_device_us",
    )
    assert rows(run.operators(), *columns) == [
        ("aten::mm", "[1000,1000] [1000,1000]", 1, 10, 20, 40, 60),
        ("aten::relu", "", 1, 10, 10, 20, 30),
        ("aten::to", "", 1, 6, 5, 0, 0),
    ]


def test_threads_number_their_operators_apart(tmp_path):
    sketch = Sketch()
    sketch.step(1)
    sketch.span("aten::sin", 10, 5, args={"Sequence number": 1})
    sketch.span("aten::cos", 20, 5, args={"Sequence number": 2})
    sketch.node("CosBackward0", 100, 50, 2)
    sketch.span("aten::exp", 110, 10, AUTOGRAD, args={"Sequence number": 1})  # recomputed
    sketch.kernel("exp", 112, 120, 7, AUTOGRAD)
    sketch.node("ExpBackward0", 200, 10, 1, maker=2)
    sketch.kernel("exp_backward", 202, 210, 11, AUTOGRAD)
    sketch.node("SinBackward0", 300, 10, 1)
    sketch.kernel("sin_backward", 302, 310, 13, AUTOGRAD)
    found = rows(
        sketch.load(tmp_path).operators(), "operator", "device_us", "backward_device_us", "backward_host_us"
    )
    assert found == [("aten::exp", 7, 11, 10), ("aten::sin", 0, 13, 10), ("aten::cos", 0, 0, 40)]


def test_an_annotation_nested_in_itself_counts_once(run):
    columns = ("annotation", "calls", "host_us", "device_us", "backward_device_us")
    assert rows(run.annotations(), *columns) == [("encoder", 1, 80, 30, 90)]


def test_modules_include_their_children(run):
    assert rows(run.modules(), "module", "parent", "forward_us", "backward_us", "self_us") == [
        ("Net_0", "", 30, 90, 40),
        ("Linear_0", "Net_0", 20, 60, 80),
    ]


def test_source_lines_skip_torchs_frames(run):
    assert rows(run.source_lines(), "source", "operator", "device_us", "backward_us") == [
        ("model.py(5): forward", "aten::mm", 20, 60),
        ("model.py(5): forward", "aten::relu", 10, 30),
        ("train.py(10): step", "aten::to", 5, 0),
    ]


def test_source_lines_of_old_files(tmp_path):
    sketch = Sketch()
    sketch.step(1)
    stack = "/site-packages/torch/nn/functional.py(1296): relu;/site-packages/net/a.py(7): forward;b.py(1): f"
    sketch.span("aten::relu", 10, 10, args={"Call stack": stack})
    sketch.kernel("relu", 12, 20, 9)
    assert rows(sketch.load(tmp_path).source_lines(), "source", "total_us") == [("net/a.py(7): forward", 9)]


def test_the_roofline(run):
    (found,) = run.flops().to_dict("records")
    expected = {
        "gflop": 2,
        "tflop_per_s": 2e9 / 40e-6 / 1e12,
        "gb_per_s": 6e6 / 40e-6 / 1e9,
        "roof_share": 50 / 312,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert (found["precision"], found["bound"]) == ("bf16", "compute")
    (slow_memory,) = run.flops({"memory": 300}).to_dict("records")
    assert (slow_memory["bound"], slow_memory["roof_share"], slow_memory["lost_us"]) == ("memory", 0.5, 40)


def test_utilisation_and_occupancy(run):
    (found,) = run.utilisation().to_dict("records")
    expected = {
        "flops_utilisation": 4 / 312,
        "covered_share": 1,
        "tensor_core_share": 80 / 120,
        "occupancy": 0.5,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert rows(run.occupancy(), "name", "tensor_cores", "occupancy") == [
        (GEMM, "yes", 0.25),
        ("relu_kernel", "no", 1),
    ]
    assert math.isnan(run.occupancy()["blocks_per_sm"][1])  # known for a quarter of its time


def test_an_unknown_gpu_gets_no_guess(tmp_path):
    run = training().load(tmp_path, "NVIDIA A100-SXM4-40GB MIG 1g.5gb")
    assert run.flops()[["peak_tflop_per_s", "roof_share", "lost_us"]].isna().all(axis=None)
    assert run.utilisation()["flops_utilisation"].isna().all()
    command = ["analyze", str(tmp_path), "--show", "utilisation", "--peaks", "bf16=40", "--json"]
    done = subprocess.run([sys.executable, "-m", "tracekit", *command], capture_output=True, check=True)
    assert json.loads(done.stdout)[0]["flops_utilisation"] == pytest.approx(0.1)


def test_no_utilisation_is_given_when_many_flops_are_unknown(tmp_path):
    sketch = training()
    sketch.kernel("flash_fwd_kernel", 600, 610, 160)
    (found,) = sketch.load(tmp_path).utilisation().to_dict("records")
    assert found["covered_share"] == pytest.approx(0.5) and math.isnan(found["flops_utilisation"])


@pytest.mark.parametrize(
    ("kernel", "precision"),
    [
        ("ampere_sgemm_128x64_nn", "fp32"),
        ("cutlass_80_tensorop_s1688gemm_128x64", "tf32"),
        ("custom", "float"),
    ],
)
def test_floats_are_rated_by_the_kernel_and_subclasses_by_local_shapes(tmp_path, kernel, precision):
    sketch, floats = Sketch(), {"Input type": ["float", "float"]}
    sketch.step(1)
    sketch.span("aten::mm", 10, 30, args=floats | {"Input Dims": [[8000, 1000], [1000, 1000]]})
    sketch.span("PythonSubclass", 12, 25)
    sketch.span("aten::mm", 15, 10, args=SQUARE | floats)
    sketch.kernel(kernel, 17, 20, 100)
    assert rows(sketch.load(tmp_path).flops(), "precision", "gflop", "calls") == [(precision, 2, 1)]


@pytest.mark.parametrize("text", ["bf16", "bf16=fast", "bf16=0", "bf16=inf", "bf17=1", ""])
def test_bad_peaks_are_refused(text):
    with pytest.raises(tracekit.TracekitError, match="bf16=989"):
        parse_peaks(text)


def test_peaks_agree_with_torchs_own_table():
    table = pytest.importorskip("torch._inductor.analysis.device_info")
    for ours, theirs in [
        ("NVIDIA H100 80GB HBM3", "NVIDIA H100"),
        ("NVIDIA A100-SXM4-80GB", "NVIDIA A100"),
        ("AMD Instinct MI300X", "AMD MI300X"),
    ]:
        info = table.lookup_device_info(theirs)
        dense = info.tops[torch.bfloat16] / info.tops_sparsity_factor
        assert (peaks_of(ours)["bf16"], peaks_of(ours)["memory"]) == pytest.approx(
            (dense, info.dram_bw_gbs), rel=0.01
        )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("volta_fp16_s884gemm_fp16_128x128_ldg8_f2f_nn", "yes"),
        ("nvjet_tst_192x192_64x4_2x1_v_bz_coopB_TNN", "yes"),
        ("Cijk_Ailk_Bljk_BBS_BH_MT64x64x64_MI16x16x16x1_SN", "yes"),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize64x64x8_stage3_warpsize1x4x1_ffma", "no"),
        ("cutlass_80_simt_sgemm_128x128_8x4_nn_align1", "no"),
        ("volta_scudnn_128x64_stridedB_small_nn_v1", "no"),
        ("triton_tem_fused_mm_0", "unknown"),
    ],
)
def test_tensor_cores_by_name(name, expected):
    assert tensor_cores(name, True) == expected


def test_copies(run):
    columns = ("direction", "host_memory", "size_bytes", "gb_per_s")
    assert rows(run.copies(), *columns) == [("host_to_device", "pinned", 100_000, 20)]


def test_sequences_fold_repeats_and_stop_at_large_kernels(tmp_path):
    sketch = Sketch()
    for index in (1, 2):
        sketch.step(index)
        names = [*["mul", "add", "add"] * 5, "big", *["fill"] * 4, "big", "sin", "cos", "big", "mul"]
        for place, name in enumerate(names):
            sketch.kernel(name, 2 * place + 1, 50 + 35 * place, 34 if name == "big" else 5)
    assert rows(
        sketch.load(tmp_path).sequences(), "sequence", "calls", "launches_saved", "device_us", "gaps_us"
    ) == [
        ("mul, add x2", 5, 10, 75, 300),
        ("fill x4", 1, 3, 20, 90),
    ]


def test_memory_at_its_peak(run):
    columns = ("device", "peak_bytes", "reserved_bytes", "capacity_bytes", "step", "phase", "operator")
    assert rows(run.memory_peaks(), *columns) == [("gpu0", 1800, 9000, 40_000, 2, "backward", "aten::mm")]
    assert rows(run.memory_at_peak(), "operator", "phase", "size_bytes") == [
        ("(before the recording)", "", 1000),
        ("aten::mm", "forward", 600),
        ("aten::mm", "backward", 200),
    ]
    first = run.select(steps=[1])
    assert first.memory()["allocated_bytes"].tolist() == [1300, 1350, 1300, 1500, 1200, 1000]
    assert first.memory_peaks()["peak_bytes"].tolist() == [1500]


def test_thinning_keeps_a_spike(tmp_path):
    sketch = Sketch()
    sketch.step(1)
    for place in range(9000):
        sketch.allocate(place / 10, place, 1, 5000 if place == 4321 else 100 + place % 7)
    levels = sketch.load(tmp_path).memory()["allocated_bytes"]
    assert len(levels) <= 2002 and (levels.min(), levels.max()) == (100, 5000)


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
    sketch = Sketch()
    sketch.step(1)
    keys = (
        "Input Dims",
        "Input type",
        "Concrete Inputs",
        "Call stack",
        "bytes",
        "blocks per SM",
        "Fwd thread id",
    )
    for place, name in enumerate(
        ["mm", "convolution", "convolution_backward", "_scaled_dot_product_flash_attention"]
    ):
        sketch.span(f"aten::{name}", 20 * place, 10, args=dict.fromkeys(keys, junk))
        sketch.kernel("kernel", 20 * place + 1, 100 * place + 5, 50, args=dict.fromkeys(keys, junk))
    run = sketch.load(tmp_path)
    assert all(list(run.table(name).columns) == list(TABLES[name].columns) for name in NAMES)
    for name, option in [
        ("flops", "shapes"),
        ("modules", "--stacks"),
        ("source_lines", "--stacks"),
        ("memory", "--memory"),
    ]:
        assert run.table(name).empty and option in TABLES[name].needs
