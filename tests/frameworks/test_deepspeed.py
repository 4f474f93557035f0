import pytest

from tests.frameworks import support

ZERO = [{"stage": stage, "accumulation": count} for stage in range(4) for count in (1, 3)]
each_stage = pytest.mark.parametrize("case", ZERO, ids=str)


@each_stage
def test_zero(deepspeed, case):
    collected = deepspeed.collected("zero", **case)
    support.assert_unharmed(collected, deepspeed.plain("zero", **case))
    support.assert_steps_are_the_frameworks(collected, case["accumulation"])
    support.assert_loading_evaluation_and_saving_are_seen(collected)


@each_stage
def test_the_layout_and_settings_are_recorded(deepspeed, case):
    collected = deepspeed.collected("zero", **case)
    assert collected.run.layout == (f"ZeRO-{case['stage']} (2)" if case["stage"] else "DP (2)")
    metadata = collected.traces[0].metadata
    others = dict.fromkeys(("tensor", "pipeline", "context", "expert"), 1)
    assert metadata["layout"] == {"data": 2, "zero_stage": case["stage"], **others}
    settings = metadata["frameworks"]["deepspeed"]
    assert settings["train_batch_size"] == 2 * 4 * case["accumulation"]
    assert settings["zero_optimization.stage"] == case["stage"]
    assert settings["zero_optimization.overlap_comm"] == (case["stage"] == 3)  # DeepSpeed's default


@pytest.mark.parametrize("stage", [1, 2])
def test_the_gather_of_updated_parameters_belongs_to_the_update(deepspeed, stage):
    collected = deepspeed.collected("zero", stage=stage, accumulation=3)
    for trace in collected.traces:
        step = trace.spans("ProfilerStep#3")[0]
        (update,) = trace.spans("tracekit::optimizer", step)
        assert trace.spans("c10d::_allgather", step) == trace.spans("c10d::_allgather", update) != []
    collectives = collected.run.collectives().query("step == 3")
    assert set(collectives.query("kind == 'all_gather'")["phase"]) == {"optimizer"}
    assert set(collectives["phase"]) == {"backward", "optimizer"}


@pytest.mark.parametrize("stage", [0, 2, 3])
def test_an_update_that_fp16_skips_is_a_step(deepspeed, stage):
    case = {"stage": stage, "accumulation": 2, "overflows": [0, 1, 4]}
    collected = deepspeed.collected("zero", **case)
    assert collected.ranks[0]["skipped"] == 3
    support.assert_steps_are_the_frameworks(collected, 2)
    assert support.steps_with(collected.traces[0], "Optimizer.step#") == [3, 5]


def test_the_pipeline_engine(deepspeed):
    collected = deepspeed.collected("pipeline", accumulation=4)
    support.assert_unharmed(collected, deepspeed.plain("pipeline", accumulation=4))
    support.assert_steps_are_the_frameworks(collected, 4)
    assert collected.traces[0].metadata["layout"].items() >= {"data": 1, "tensor": 1, "pipeline": 2}.items()
    assert collected.run.layout == "PP (2)"
