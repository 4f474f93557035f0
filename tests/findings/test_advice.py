"""Advice fits the job: its framework, its wrapper, its optimizer, and what its collectives are for."""

import pytest

from tests.support.data_parallel import Op, Stall, data_parallel
from tests.support.handmade import Handmade, load
from tests.support.simulated import run_of
from tests.support.simulator import FSDP, TP, Job, Model
from tracekit.job.frameworks import _OFFERED_BY
from tracekit.model.vocabulary.trainers import SIGNS
from tracekit_collectors.recording import settings

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def advice_of(run, kind):
    return run.findings().set_index("kind")["advice"][kind]


@pytest.mark.parametrize(
    ("imported", "running", "setting"),
    [
        ([], [], "DataLoader(num_workers=4"),
        (["transformers", "transformers.trainer", "accelerate"], [], "`DataLoader(num_workers=4, p"),
        (["transformers", "transformers.trainer"], ["transformers.trainer"], "dataloader_num_workers"),
        (["transformers", "accelerate", "deepspeed", "megatron.core"], [], "`DataLoader(num_workers=4, p"),
        (["megatron.core"], [], "--num-workers"),
        (["deepspeed"], [], "deepspeed_io"),
        (["transformers.trainer", "lightning.pytorch"], ["lightning.pytorch"], "train_dataloader()"),
        (
            ["transformers.trainer", "deepspeed"],
            ["transformers.trainer", "deepspeed"],
            "dataloader_num_workers",
        ),
        ("damaged", [3], "DataLoader(num_workers=4"),
    ],
)
def test_the_loader_setting_is_that_of_the_framework(tmp_path, imported, running, setting):
    noted = {"settings": {"imported": imported, "running": running}}
    run = data_parallel(tmp_path, [[[Stall(50, LOADER), Op("aten::mm", 50)]]] * 2, "nccl", tracekit=noted)
    assert setting in advice_of(run, "data_loading")


def test_the_collector_notes_every_module_that_tells_a_framework():
    needed = {module for signs in SIGNS.values() for module in signs.modules}.union(*_OFFERED_BY.values())
    assert set(settings.FRAMEWORK_MODULES) == needed


def test_the_collector_tells_what_runs_the_loop_from_what_is_imported(monkeypatch):
    monkeypatch.setitem(settings.sys.modules, "torchtitan", settings)
    in_trainer = {"__name__": "megatron.training.training", "snapshot": settings.snapshot}
    noted = eval("snapshot()", in_trainer)["settings"]
    assert noted["running"] == ["megatron.training"]
    assert "torchtitan" in noted["imported"]


def late_reduction(*frames):
    """One all-reduce of 400 us follows backward on each of two ranks."""
    for rank in (0, 1):
        trace = Handmade(rank, 2).steps(0, 1000).backward("MmBackward0", 0, 20, 1)
        trace.kernel(5, 10, 500, tid=2).all_reduce(30, 500, 900).kernel(40, 900, 1000)
        for frame in frames:
            trace.frame(frame, 25, 38)
        yield trace


@pytest.mark.parametrize(
    ("frames", "setting"),
    [
        ([], "register_post_accumulate_grad_hook"),
        (["deepspeed/runtime/zero/stage_1_and_2.py(990): average_tensor"], "overlap_comm"),
        (["megatron/core/distributed/finalize_model_grads.py(95): finalize"], "--overlap-grad-reduce"),
    ],
)
def test_frames_tell_the_framework(tmp_path, frames, setting):
    assert setting in advice_of(load(tmp_path, *late_reduction(*frames)), "exposed_comm")


@pytest.mark.parametrize(
    ("optimizer", "advised", "not_advised"),
    [
        ("RMSprop", "foreach=True", "fused"),
        ("LBFGS", "torch.compile", "=True"),
        ("Lion", "torch.compile", "=True"),
    ],
)
def test_an_optimizer_is_given_only_options_that_it_has(tmp_path, optimizer, advised, not_advised):
    trace = Handmade().steps(0, 1000).span(f"Optimizer.step#{optimizer}.step", 0, 1000)
    for start in range(0, 900, 100):
        trace.op(("aten::add_", "aten::mul_", "aten::div_")[start // 100 % 3], start, start + 100)
    advice = advice_of(load(tmp_path, trace.kernel(890, 900, 1000)), "host_bound")
    assert advised in advice
    assert not_advised not in advice


def test_zero_is_not_told_to_overlap_with_ddp(tmp_path):
    def rank(number):
        trace = Handmade(number, 2).steps(0, 1000).kernel(0, 5, 500)
        trace.span("Optimizer.step#ZeroRedundancyOptimizer.step", 20, 60)
        return trace.kernel(30, 500, 1000, "ncclDevKernel_Broadcast_RING_LL", stream=20)

    advice = advice_of(load(tmp_path, rank(0), rank(1)), "exposed_comm")
    assert "parameters_as_bucket_view" in advice
    assert "overlap_with_ddp" not in advice


def test_an_embedding_is_not_told_to_become_one(tmp_path):
    trace = (
        Handmade().steps(0, 100).op("aten::embedding_dense_backward", 0, 10).kernel(0, 5, 30_005, "sum_rows")
    )
    advice = advice_of(load(tmp_path, trace.kernel(20, 30_005, 90_000)), "slow_kernel")
    assert "padding_idx" in advice
    assert "nn.Embedding" not in advice


def test_tensor_parallel_collectives_are_not_told_to_use_buckets(tmp_path):
    model = Model(layers=12, forward_ms=0.01, backward_ms=0.02, kernels=1, optimizer_ms=0.01)
    job = Job(TP(2, 0.002), model, steps=2, overhead=0.1)
    advice = advice_of(run_of(job, tmp_path)[0], "small_collectives")
    assert "tensor-parallel degree" in advice
    assert "bucket" not in advice


def test_the_all_gather_that_opens_a_microbatch_cannot_be_prefetched(tmp_path):
    run, _ = run_of(Job(FSDP(2), Model(kernels=1), accumulation=3, steps=2), tmp_path)
    gathers = run.collectives().query("rank == 0 and kind == 'all_gather' and phase == 'forward'")
    assert gathers["exposure"].tolist() == ["first_all_gather", "", ""] * 3 * 2
    assert "prefetch" not in " ".join(run.findings()["advice"])
