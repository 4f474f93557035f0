"""The same job, run or recorded as today's GPU stacks do it, must give the simulator's known answers."""

from dataclasses import replace

import pytest

from tests.support.handmade import Handmade, ledger_of, load
from tests.support.simulated import run_of
from tests.support.simulator import DDP, FSDP, HSDP, TP, Job, Model, Recording, SlowGpu, simulate

MODEL = Model(layers=6)
COPY = {"name": "Memcpy DtoD (Device -> Device)", "category": "gpu_memcpy"}


def kinds(run):
    return run.findings().query("saving_basis != 'estimate'")["kind"].tolist()


def mean(truth, value):
    steps = [step for rank in truth.steps for step in rank]
    return sum(map(value, steps)) / len(steps)


@pytest.mark.parametrize("kernels", [4, 1], ids=["backward kernels named so", "only matrix products"])
def test_healthy_fsdp_in_one_graph(tmp_path, kernels):
    job = Job(FSDP(4), replace(MODEL, kernels=kernels), steps=2, cuda_graph=True)
    run, truth = run_of(job, tmp_path)
    assert run.layout == "FSDP (4)"
    assert kinds(run) == [] and set(run.warnings()["code"]) == {"simulated"}
    phases = run.phases().groupby("phase")["compute_us"].mean()
    for phase in ("forward", "backward"):
        expected = mean(truth, lambda step, phase=phase: step.phases[phase].compute_us)
        assert phases[phase] == pytest.approx(expected, rel=0.01)
    # The first all-gather of each pass and the last reduce-scatter, of 10 ms each.
    assert run.overlap().query("rank == 0")["unavoidable_us"].sum() == pytest.approx(30_000, rel=0.05)


@pytest.mark.parametrize(("layout", "expected"), [(DDP(4), "DP (4)"), (HSDP(4), "HSDP"), (TP(2), "TP (2)")])
def test_layouts_in_one_graph(tmp_path, layout, expected):
    assert run_of(Job(layout, MODEL, steps=2, cuda_graph=True), tmp_path)[0].layout.startswith(expected)


def test_slow_communication_in_one_graph(tmp_path):
    job = Job(FSDP(4, comm_ms=40), MODEL, steps=2, cuda_graph=True)
    run, _ = run_of(job, tmp_path)
    assert kinds(run) == ["exposed_comm"]
    faster = simulate(replace(job, layout=FSDP(4, comm_ms=10))).mean_step_us
    assert run.whatif(comm_speedup=4)["predicted_step_us"].item() == pytest.approx(faster, rel=0.05)


@pytest.mark.parametrize(
    "job",
    [Job(FSDP(4), MODEL, steps=3, cuda_graph=True), Job(FSDP(4, copy_engines=True), MODEL, steps=3)],
    ids=["graph", "copy engines"],
)
def test_a_slow_gpu_is_found(tmp_path, job):
    run, truth = run_of(replace(job, faults=[SlowGpu(1.3, ranks=[2])]), tmp_path)
    top = run.findings().iloc[0]
    assert (top["kind"], top["ranks"]) == ("straggler", [2])
    assert top["saving_us"] == pytest.approx(truth.mean_step_us - simulate(job).mean_step_us, rel=0.05)
    assert "device_gaps" not in kinds(run)


@pytest.mark.parametrize("arguments", ["seq", "none"])
def test_all_gathers_on_copy_engines_are_communication(tmp_path, arguments):
    layout = FSDP(4, comm_ms=40, copy_engines=True)
    run, truth = run_of(Job(layout, steps=2, recording=Recording(collective_args=arguments)), tmp_path)
    ledger = run.ledger().mean()
    exposed_us = ledger["comm_transfer_us"] + ledger["comm_wait_us"]
    assert exposed_us == pytest.approx(mean(truth, lambda step: step.exposed_comm_us), rel=0.01)
    assert run.layout == "FSDP (4)" and kinds(run) == ["exposed_comm"]
    gathers = run.communication().query("kind == 'all_gather'")
    assert gathers["calls"].item() == pytest.approx(6)
    assert gathers["bus_gb_per_s"].item() == pytest.approx(100, rel=0.02)


def test_which_copies_communicate(tmp_path):
    trace = Handmade(0, 2).steps(0, 1000)
    trace.op("symm_mem::fused_all_gather_matmul", 5, 25).op("aten::copy_", 8, 20).kernel(10, 20, 120, **COPY)
    trace.op("c10d::allgather_", 30, 90).op("aten::copy_", 35, 50).kernel(40, 120, 320, **COPY)
    trace.op("c10d::allreduce_", 100, 150).kernel(110, 320, 600, **COPY).all_reduce(120, 600, 1000)
    assert ledger_of(load(tmp_path, trace)) == {
        "host_dispatch": 15,
        "device_gap": 5,
        "memory": 480,
        "comm_transfer": 500,
    }


@pytest.mark.parametrize(
    ("spans", "noun"), [("module and group", "layers."), ("unnamed", "unit "), ("FSDP1", "unit ")]
)
def test_each_fsdp_unit_has_a_name_of_its_own(tmp_path, spans, noun):
    run, _ = run_of(Job(FSDP(2, spans=spans), steps=2, accumulation=2), tmp_path)
    modules = (
        run.collectives().query("rank == 0 and step == 1").groupby(["phase", "kind"])["module"].agg(list)
    )
    in_order = [f"{noun}{layer}" for layer in range(3)] * 2
    assert modules["forward", "all_gather"] == in_order
    assert modules["backward", "all_gather"] == modules["backward", "reduce_scatter"] == in_order[::-1]
    assert not any("pg=" in site for site in run.host_sites()["site"])
