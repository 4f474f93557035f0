"""Advice follows a framework's recorded settings. tests/frameworks/test_advice.py runs what it says."""

import pytest

from tests.support.handmade import Handmade, load
from tracekit.findings import advice
from tracekit.findings.advice import Purpose
from tracekit.findings.advice.small import SEND_TOGETHER
from tracekit.loaded import job_of
from tracekit.model.terms import Phase


@pytest.fixture
def job_with(tmp_path):
    def job(layout=None, optimizer=None, **frameworks):
        noted = {"frameworks": frameworks, "layout": layout, "settings": {"optimizers": [optimizer]}}
        trace = Handmade(tracekit=noted).steps(0, 100).kernel(0, 5, 50)
        return job_of(load(tmp_path, trace))

    return job


def zero(stage, overlap, accumulation):
    settings = {"zero_optimization.overlap_comm": overlap, "gradient_accumulation_steps": accumulation}
    return {"deepspeed": settings, "layout": {"data": 2, "zero_stage": stage}}


def test_zero_is_told_of_overlap_first_however_its_reductions_are_exposed(job_with):
    job = job_with(**zero(2, overlap=False, accumulation=1))
    for text in (
        advice.to_hide(job, Purpose.GRADIENTS, Phase.FORWARD),
        advice.to_shrink(job, Purpose.GRADIENTS),
    ):
        assert text.startswith('Set `"overlap_comm": true`')
        assert "accumulation" not in text


@pytest.mark.parametrize(("stage", "reduces_each_microbatch"), [(1, False), (2, True), (3, True)])
def test_sharded_gradients_are_reduced_less_often_by_accumulating_less(
    job_with, stage, reduces_each_microbatch
):
    text = advice.to_shrink(job_with(**zero(stage, overlap=True, accumulation=9)), Purpose.GRADIENTS)
    assert "overlap_comm" not in text
    assert ("divide `gradient_accumulation_steps` by 3" in text) is reduces_each_microbatch


@pytest.mark.parametrize(
    ("precision", "clip", "fused"),
    [("bf16-mixed", 1.0, False), ("bf16-mixed", None, True), ("32-true", 1.0, True)],
)
def test_lightning_is_not_told_to_fuse_what_it_must_clip(job_with, precision, clip, fused):
    job = job_with(optimizer={"name": "AdamW"}, lightning={"precision": precision, "gradient_clip_val": clip})
    assert advice.could_fuse_adam(job) is fused
    assert ("fused=True" in advice.for_owner(job, "optimizer")) is fused


@pytest.mark.parametrize("clip", [1.0, None])
def test_mixed_precision_in_lightning_needs_an_unfused_optimizer_to_clip(job_with, clip):
    job = job_with(optimizer={"name": "AdamW", "fused": True}, lightning={"gradient_clip_val": clip})
    assert ("fused=False" in advice.mixed_precision(job)) is bool(clip)


def test_the_trainer_is_not_told_to_swap_its_optimizer_for_adamw(job_with):
    assert "adamw" not in advice.for_owner(job_with(optimizer={"name": "SGD"}, hf_trainer={}), "optimizer")


def test_the_trainer_is_given_nothing_that_only_accelerate_takes(job_with):
    job = job_with(hf_trainer={}, accelerate={})
    assert "DistributedDataParallelKwargs" not in advice.for_owner(job, "ddp")
    assert "async_save" not in advice.for_checkpoint(job)
    assert "`torch.cat`" not in SEND_TOGETHER.for_job(job)


@pytest.mark.parametrize("is_on", [False, True])
def test_megatrons_background_save_comes_with_its_worker(job_with, is_on):
    text = advice.for_checkpoint(job_with(megatron={"async_save": is_on}))
    assert ("`--async-save --use-persistent-ckpt-worker`" in text) is not is_on


@pytest.mark.parametrize(("graphs", "advised"), [("transformer_engine", False), ("none", True)])
def test_expandable_segments_are_kept_from_transformer_engines_graphs(job_with, graphs, advised):
    job = job_with(megatron={"cuda_graph_impl": graphs})
    assert ("expandable_segments" in advice.for_owner(job, "allocator")) is advised


@pytest.mark.parametrize("settings", [{"hf_trainer": 3}, {"deepspeed": {"gradient_accumulation_steps": [1]}}])
def test_damaged_settings_count_as_unknown(job_with, settings):
    assert "If the job accumulates" in advice.fewer_launches(job_with(**settings))
