"""Every cause of the ledger, on traces that can be checked by eye."""

import pytest

from tests.support.handmade import AUTOGRAD, Handmade, ledger_of, load
from tests.support.simulated import run_of
from tests.support.simulator import DDP, FSDP, HSDP, TP, Job, Model, Pipeline, SlowGpu

COPY = {"name": "Memcpy DtoD (Device -> Device)", "category": "gpu_memcpy"}
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def test_one_rank(tmp_path):
    trace = Handmade(world_size=2).steps(0, 400).span(LOADER, 0, 50).op("aten::mm", 60, 90)
    trace.kernel(70, 80, 200).all_reduce(100, 150, 260).kernel(110, 250, 290, **COPY).kernel(120, 300, 380)
    run = load(tmp_path, trace)
    assert ledger_of(run) == {
        "data_loading": 50,
        "host_dispatch": (75 - 50) + (400 - 380),
        "device_gap": (80 - 75) + (300 - 290),
        "compute": 120 + 80,
        "comm_transfer": 260 - 200,
        "memory": 290 - 260,
    }
    assert run.device_time().iloc[0].tolist() == [0, 300, 200, 60, 30, 10, 110]
    assert run.ranks()["overlap"][0] == pytest.approx(50 / 110)
    assert run.streams()["busy_us"].tolist() == [240, 110]
    assert run.stream_overlap()["together_us"].tolist() == [50 + 10]


def test_a_wait_is_exposed_only_where_nothing_computes(tmp_path):
    early = Handmade(0, 2).steps(0, 500).kernel(0, 5, 200).all_reduce(10, 100, 500)
    late = Handmade(1, 2).steps(0, 500).kernel(0, 5, 450).all_reduce(10, 450, 500)
    run = load(tmp_path, early, late)
    assert ledger_of(run, 0) == {"host_dispatch": 5, "compute": 195, "comm_wait": 250, "comm_transfer": 50}
    assert run.collectives()["wait_us"].tolist() == [350, 0]
    assert run.wait_matrix().iloc[0].tolist() == [0, 1, 350, 250]
    # 4,096 bytes in 50 us, times 2 (n - 1) / n.
    assert run.communication()["bus_gb_per_s"][0] == pytest.approx(4096 / 50_000)


def test_lost_kernels_are_not_idle_time(tmp_path):
    trace = Handmade().steps(0, 1000).kernel(0, 5, 100).call("cudaLaunchKernel", 50, 55).kernel(60, 900, 1000)
    run = load(tmp_path, trace)
    assert ledger_of(run) == {"host_dispatch": 5, "compute": 195, "unrecorded": 800}
    assert run.warnings()["code"].tolist() == ["missing_device_events"]
    assert run.findings().empty


def test_launches_during_a_graph_capture_are_not_lost(tmp_path):
    trace = Handmade().steps(0, 100).call("cudaStreamBeginCapture", 0, 5).call("cudaLaunchKernel", 10, 15)
    run = load(tmp_path, trace.call("cudaStreamEndCapture", 20, 25).kernel(45, 50, 100))
    assert ledger_of(run) == {"host_dispatch": 50, "compute": 50}
    assert run.warnings().empty


def test_a_gpu_job_without_device_events_is_unrecorded(tmp_path):
    run = load(tmp_path, Handmade().steps(0, 100).op("aten::mm", 0, 50).span("nccl:all_reduce", 50, 60))
    assert ledger_of(run) == {"unrecorded": 100}
    assert run.device_time().empty


def test_phases_follow_the_launch(tmp_path):
    trace = Handmade().steps(0, 100).op("aten::mm", 0, 10).kernel(0, 5, 200)
    trace.op("autograd::engine::evaluate_function: MmBackward0", 20, 40, AUTOGRAD).kernel(
        25, 200, 600, tid=AUTOGRAD
    )
    trace.span("Optimizer.step#SGD.step", 50, 100).kernel(60, 600, 650)
    phases = load(tmp_path, trace).phases().set_index("phase")["compute_us"]
    assert phases.to_dict() == {"forward": 195, "backward": 400, "optimizer": 50}


def test_on_cpu_the_thread_is_the_device(tmp_path):
    trace = (
        Handmade(world_size=2, backend="gloo")
        .steps(0, 10_000)
        .span(LOADER, 0, 1000)
        .op("aten::stack", 100, 900)
    )
    trace.op("aten::mm", 1000, 4000).op("PythonSubclass", 1000, 4000).op("aten::mm", 1500, 4000)
    trace.op("c10d::allreduce_", 4000, 4100).span("gloo:all_reduce", 4100, 8000, tid=9).op(
        "aten::add_", 4100, 5000
    )
    run = load(tmp_path, trace.op("aten::add_", 8200, 10_000))
    assert ledger_of(run) == {
        "data_loading": 1000,
        "compute": 2500 + 900 + 1800,
        "comm_transfer": 8000 - 5000,
        "host_dispatch": 500 + 100 + 200,
    }
    assert run.dispatch().set_index("owner")["host_us"]["dtensor"] == 500


@pytest.mark.parametrize("layout", [DDP(2), FSDP(2), HSDP(4), TP(2), Pipeline(2, 4, dp=2)], ids=repr)
def test_simulated_steps_match_the_truth_and_add_up(tmp_path, layout):
    job = Job(
        layout, Model(layers=2), [SlowGpu(1.3, ranks=[1])], steps=3, sync_each_step=False, launch_queue=4096
    )
    run, truth = run_of(job, tmp_path)
    steps, true = run.steps(), [step for rank in truth.steps for step in rank]
    assert steps["duration_us"].tolist() == pytest.approx([step.duration_us for step in true], abs=1)
    assert steps.iloc[:, 6:].sum(axis=1).tolist() == pytest.approx(steps["duration_us"].tolist(), abs=1e-6)
    assert steps["compute_us"].tolist() == pytest.approx([step.compute_us for step in true], rel=0.01)
    waits = run.collectives().groupby(["rank", "step"])["wait_us"].sum()
    assert waits.tolist() == pytest.approx([step.wait_us for step in true], abs=1)
