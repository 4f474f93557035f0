import pytest

import tracekit
from tests.support.data_parallel import Op, data_parallel
from tests.support.handmade import Handmade, load
from tests.support.simulated import run_of
from tests.support.simulator import DDP, FSDP, HSDP, TP, Job, Pipeline, Recording
from tracekit.model.vocabulary.comm_calls import GROWS_PICKLE, WRAPS_PICKLE
from tracekit.model.vocabulary.process_groups import is_expert_parallel, is_tensor_parallel


def test_real_layouts(ddp_run, fsdp_run, zero_run):
    assert [tracekit.load(run).layout for run in (ddp_run, fsdp_run, zero_run)] == [
        "DDP (2)",
        "FSDP (2)",
        "DDP (2) + ZeRO (2)",
    ]


def gathering(rank, ddp, pickled=False, in_optimizer=False, gradients=1 << 20):
    """A step that reduces gradients and then gathers 4 MiB."""
    trace = Handmade(rank, 2).step(1).span("DistributedDataParallel.forward" if ddp else "forward", 0, 50)
    trace.op("autograd::engine::evaluate_function: MmBackward0", 100, 200)
    trace.all_reduce(110, 120, 190, elements=gradients)
    trace.span("Optimizer.step#SGD.step", 300, 900 if in_optimizer else 350)
    gather = {"Collective name": "allgather", "Process Group Name": "0", "Group size": 2, "dtype": "Byte"}

    def all_gather(at, size):
        sizes = {"In msg nelems": size // 2, "Out msg nelems": size}
        trace.kernel(at, at + 10, at + 50, "ncclDevKernel_AllGather_RING_LL", stream=20, args=gather | sizes)

    if pickled:
        trace.op(WRAPS_PICKLE, 400, 410).op(GROWS_PICKLE, 550, 560)
        all_gather(450, 16)
    all_gather(600, 4 << 20)
    return trace


@pytest.mark.parametrize(
    ("job", "sharded"),
    [
        ({"ddp": False}, True),
        ({"ddp": False, "pickled": True}, False),
        ({"ddp": True}, False),
        ({"ddp": True, "in_optimizer": True}, True),
    ],
    ids=repr,
)
def test_gathered_outputs_are_no_sharded_optimizer(tmp_path, job, sharded):
    run = load(tmp_path, gathering(0, **job), gathering(1, **job))
    assert ("ZeRO" in run.layout) is sharded


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        (DDP(2), "DDP (2)"),
        (FSDP(2), "FSDP (2)"),
        (HSDP(4), "HSDP (4)"),
        (TP(2), "TP (2)"),
        (Pipeline(2, 4, dp=2, tp=2), "DP (2) + TP (2) + PP (2)"),
        (FSDP(2, spans="FSDP1"), "FSDP (2)"),
        (HSDP(4, spans="FSDP1"), "HSDP (4)"),
        (HSDP(4, spans="unnamed"), "HSDP (4)"),
        (Pipeline(2, 2, dp=2, sharded_optimizer=True), "DP (2) + PP (2)"),
        (Pipeline(2, 2, dp=2, megatron=True), "DP (2) + PP (2)"),
        (Pipeline(1, 2, dp=2, tp=2, annotated=False, megatron=True), "DP (2) + TP (2)"),
    ],
    ids=repr,
)
def test_simulated_layouts(tmp_path, layout, expected):
    assert run_of(Job(layout, steps=2), tmp_path)[0].layout == expected


@pytest.mark.parametrize("sharded_optimizer", [False, True])
def test_data_parallelism_beside_a_pipeline_with_no_groups_recorded(tmp_path, sharded_optimizer):
    layout = Pipeline(2, 4, dp=2, annotated=False, sharded_optimizer=sharded_optimizer)
    job = Job(layout, steps=3, recording=Recording(collective_args="none"))
    run, _ = run_of(job, tmp_path)
    assert run.layout == "DP (2) + PP (2)"
    assert run.clocks()["offset_us"].abs().max() < 50


@pytest.mark.parametrize(
    ("name", "tensor", "expert"),
    [
        ("TENSOR_MODEL_PARALLEL_GROUP", True, False),
        ("EXPERT_MODEL_PARALLEL_GROUP", False, True),
        ("TENSOR_AND_DATA_PARALLEL_GROUP_WITH_CP", False, False),
        ("EXPERT_TENSOR_AND_MODEL_PARALLEL_GROUP", False, False),
        ("EXPERT_DATA_PARALLEL_GROUP", False, False),
    ],
)
def test_megatrons_group_names(name, tensor, expert):
    assert (is_tensor_parallel(name), is_expert_parallel(name)) == (tensor, expert)


def test_outputs_gathered_before_the_update_are_no_sharded_optimizer(tmp_path):
    """An adapter's gradients are far smaller than the logits."""
    ranks = [gathering(rank, ddp=True, in_optimizer=True, gradients=1 << 15) for rank in (0, 1)]
    assert load(tmp_path, *ranks).layout == "DDP (2)"


def accumulating_zero(rank):
    """Each of four microbatches reduces two buckets in backward, and a third once backward has returned."""
    trace = Handmade(rank, 2).steps(0, 4200)
    for start in range(0, 4000, 1000):
        trace.op("aten::mm", start, start + 100)
        trace.op("autograd::engine::evaluate_function: MmBackward0", start + 200, start + 600)
        for at, elements in ((300, 1 << 20), (450, 1 << 20), (700, 1 << 19)):
            trace.all_reduce(start + at, start + at + 20, start + at + 100, elements=elements)
    return trace.span("Optimizer.step#SGD.step", 4000, 4100)


def test_zeros_last_bucket_is_no_tensor_parallelism(tmp_path):
    assert load(tmp_path, accumulating_zero(0), accumulating_zero(1)).layout == "DP (2)"


def test_zero_3_is_known_without_stacks(tmp_path):
    ranks = [accumulating_zero(rank).op("PreBackwardFunctionForModule", 110, 120) for rank in (0, 1)]
    assert load(tmp_path, *ranks).layout == "ZeRO-3 (2)"


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        ({"data": 2, "tensor": 1, "zero_stage": 2}, "ZeRO-2 (2)"),
        ({"data": 2, "tensor": 1, "zero_stage": 0}, "DP (2)"),
        ({"data": 2, "tensor": 4, "context": 2, "pipeline": 3}, "DP (2) + TP (4) + CP (2) + PP (3)"),
        ({"data": "damaged", "tensor": 4}, ""),
    ],
)
def test_the_framework_states_the_layout(tmp_path, recorded, expected):
    steps = [[[Op("aten::mm", 50)]]] * 2
    assert data_parallel(tmp_path, steps, "nccl", tracekit={"layout": recorded}).layout == expected
