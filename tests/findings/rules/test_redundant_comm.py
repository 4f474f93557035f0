"""Simulated jobs, whose fixed twins give the true gain; and real gloo profiles of one rank."""

from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from tests.findings.rules.finding import finding_of, findings_of
from tests.support import simulator as sim
from tests.support.handmade import ALL_REDUCE, Handmade, load
from tests.support.profiled import profiled
from tests.support.simulated import run_of
from tracekit.loaded import job_of
from tracekit.summary.avoidable.rows import Reason

DDP = sim.Job(sim.DDP(2, comm_ms=40), accumulation=3, no_sync=True, steps=2)
FSDP = replace(DDP, layout=sim.FSDP(2, comm_ms=30, series=True, reshard_between_microbatches=False))


@pytest.mark.parametrize(
    ("fixed", "mistaken", "advised"),
    [
        (DDP, replace(DDP, no_sync=False), "no_sync()"),
        (FSDP, replace(FSDP, no_sync=False), "set_requires_gradient_sync(False)"),
        (
            FSDP,
            replace(FSDP, layout=replace(FSDP.layout, reshard_between_microbatches=True)),
            "set_reshard_after_backward(False)",
        ),
    ],
)
def test_the_saving_is_what_the_advice_gains(tmp_path, fixed, mistaken, advised):
    run, before = run_of(mistaken, tmp_path / "mistaken")
    healthy, after = run_of(fixed, tmp_path / "fixed")
    finding = finding_of(run, "redundant_comm")
    assert "each of 3 microbatches" in finding["title"] and advised in finding["advice"]
    assert finding["saving_us"] == pytest.approx(before.mean_step_us - after.mean_step_us, rel=0.05)
    assert not findings_of(healthy, "redundant_comm")


@pytest.mark.parametrize(
    "job", [sim.Job(sim.TP(2, comm_ms=20), accumulation=3), sim.Job(sim.Pipeline(2, 4, dp=2))]
)
def test_collectives_of_activations_belong_to_their_microbatch(tmp_path, job):
    run, _ = run_of(replace(job, steps=2), tmp_path)
    assert not len(job_of(run).gather("redundant"))


@pytest.fixture
def process_group():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def reasons_in(folder, step):
    return sorted(job_of(profiled(folder, step)).gather("redundant")["reason"])


def test_a_barrier_and_gathered_objects_are_told_from_gathered_tensors(tmp_path, process_group):
    def step():
        for _ in range(2):
            dist.all_gather([torch.empty(1)], torch.ones(1))
        dist.all_gather_object([None], {"loss": 1.0})
        dist.barrier()

    assert reasons_in(tmp_path, step) == [Reason.BARRIER, Reason.OBJECT_GATHER, Reason.OBJECT_GATHER]


@pytest.mark.parametrize(("updates_between", "repeated"), [(False, 1), (True, 0)])
def test_a_reduction_is_needed_before_each_update(tmp_path, process_group, updates_between, repeated):
    model = DistributedDataParallel(nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step():
        model(torch.ones(4)).sum().backward()
        if updates_between:
            optimizer.step()
        model(torch.ones(4)).sum().backward()

    assert reasons_in(tmp_path, step) == [Reason.REPEATED_REDUCTION] * repeated


def test_a_barrier_in_every_step_is_weighed_and_one_in_a_single_step_is_not(tmp_path):
    def ranks(steps_with_barrier):
        barrier = {"Collective name": "barrier", "Process Group Name": "0", "Group size": 2}
        for rank in (0, 1):
            trace = Handmade(rank, 2)
            for step in (1, 2, 3):
                trace.step(step).kernel(5, 10, 700).all_reduce(15, 700, 750)
                if step in steps_with_barrier:
                    trace.kernel(760, 770, 970, ALL_REDUCE, stream=20, args=barrier)
                    trace.call("cudaStreamSynchronize", 768, 975)
            yield trace

    finding = finding_of(load(tmp_path, *ranks({1, 2, 3})), "redundant_comm")
    assert "barrier()" in finding["advice"]
    # Without it the CPU runs ahead, and a step is the GPU's 740 us of work.
    assert finding["saving_us"] == pytest.approx(1000 - 740, abs=25)
    assert not findings_of(load(tmp_path, *ranks({2})), "redundant_comm")


@pytest.mark.parametrize(
    ("what", "when", "repeated"), [("all", "before", 2), ("the weight's", "before", 0), ("all", "after", 0)]
)
def test_gradients_that_are_reduced_again_by_hand(tmp_path, process_group, what, when, repeated):
    """After the update, as many bytes are the parameters, as in local SGD."""
    model = DistributedDataParallel(nn.Linear(64, 64))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def reduce(moment):
        for parameter in list(model.parameters())[: 2 if what == "all" else 1] if moment == when else ():
            dist.all_reduce(parameter.grad)

    def step():
        model(torch.ones(64)).sum().backward()
        reduce("before")
        optimizer.step()
        reduce("after")

    assert reasons_in(tmp_path, step) == [Reason.SECOND_REDUCTION] * repeated
