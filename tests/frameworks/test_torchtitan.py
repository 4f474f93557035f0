import pytest

from tests.frameworks import support


@pytest.mark.parametrize("accumulation", [1, 3])
def test_training(torchtitan, accumulation):
    collected = torchtitan.collected("train", accumulation=accumulation)
    support.assert_unharmed(collected, torchtitan.plain("train", accumulation=accumulation))
    support.assert_steps_are_the_frameworks(collected, accumulation)
    support.assert_loading_evaluation_and_saving_are_seen(collected, loader_span="tracekit::data")
    assert collected.run.layout == "FSDP (2)"
    trace = collected.traces[0]
    assert len(trace.spans("tracekit::data")) == accumulation * len(support.RECORDED_STEPS)
    assert trace.metadata["layout"].items() >= {"data": 2, "tensor": 1, "pipeline": 1}.items()
    assert list(trace.metadata["frameworks"]) == ["torchtitan"]
