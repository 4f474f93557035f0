import pytest

from tests.frameworks import support

CASES = {
    "DP (2)": {"accumulation": 1},
    "ZeRO-1 (2)": {"accumulation": 3, "sharded": True},
    "TP (2)": {"accumulation": 1, "tensor": 2},
    "PP (2)": {"accumulation": 3, "pipeline": 2},
}


@pytest.mark.parametrize(("layout", "case"), CASES.items(), ids=list(CASES))
def test_pretraining(megatron, layout, case):
    collected = megatron.collected("pretrain", **case)
    support.assert_unharmed(collected, megatron.plain("pretrain", **case))
    support.assert_steps_are_the_frameworks(collected, case["accumulation"])
    support.assert_loading_evaluation_and_saving_are_seen(collected)
    assert collected.run.layout == layout
    tensor, pipeline = case.get("tensor", 1), case.get("pipeline", 1)
    assert collected.traces[0].metadata["layout"] == {
        "data": 2 // (tensor * pipeline),
        "tensor": tensor,
        "pipeline": pipeline,
        "context": 1,
        "expert": 1,
        "zero_stage": 1 if case.get("sharded") else 0,
    }


def test_the_gather_of_updated_parameters_belongs_to_the_update(megatron):
    for trace in megatron.collected("pretrain", **CASES["ZeRO-1 (2)"]).traces:
        step = trace.spans("ProfilerStep#3")[0]
        (update,) = trace.spans("tracekit::optimizer", step)
        assert trace.spans("c10d::allgather", step) == trace.spans("c10d::allgather", update) != []


def test_an_update_that_fp16_skips_is_a_step(megatron):
    collected = megatron.collected("pretrain", accumulation=2, sharded=True, overflows=[0, 1, 4])
    assert collected.ranks[0]["skipped"] == 3
    support.assert_steps_are_the_frameworks(collected, 2)
    assert support.steps_with(collected.traces[0], "Optimizer.step#") == [3, 5]


def test_stop_finalises_an_asynchronous_save(megatron):
    """Megatron writes `metadata.json` last, when it finalises the checkpoint."""
    result = megatron.collected("saves_asynchronously", {"stop": True}).result
    assert (result.folder / "saved/metadata.json").exists()
    assert result.told == []


def test_a_save_that_cannot_be_finalised_is_no_success(megatron):
    limit = {"TRACEKIT_SAVE_LIMIT_SECONDS": "1"}
    result = megatron.collected(
        "saves_asynchronously", {"stop": True}, trouble="the worker hangs", environment=limit, expect=1
    ).result
    assert not (result.folder / "saved/metadata.json").exists()
    assert "could not complete an asynchronous checkpoint" in "".join(result.told)
