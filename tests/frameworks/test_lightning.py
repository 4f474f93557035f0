import pytest

from tests.frameworks import support


@pytest.mark.parametrize("accumulation", [1, 3])
def test_fit(lightning, accumulation):
    collected = lightning.collected("fit", accumulation=accumulation)
    support.assert_unharmed(collected, lightning.plain("fit", accumulation=accumulation))
    support.assert_steps_are_the_frameworks(collected, accumulation)
    support.assert_loading_evaluation_and_saving_are_seen(collected)
    assert collected.run.layout == "DDP (2)"
    metadata = collected.traces[0].metadata
    assert metadata["layout"] == {"data": 2, "tensor": 1, "pipeline": 1, "zero_stage": 0}
    expected = {"accumulate_grad_batches": accumulation, "precision": "32-true", "async_checkpoint": False}
    assert metadata["frameworks"]["lightning"].items() >= expected.items()


def test_the_write_to_storage_is_part_of_the_save(lightning):
    trace = lightning.collected("fit", accumulation=1).traces[0]
    (save,) = trace.spans("tracekit::checkpoint")
    assert trace.spans("writing to storage", save) == trace.spans("writing to storage") != []


def test_stop_is_no_failure_and_completes_the_save(lightning):
    collected = lightning.collected("ending", {"stop": True})
    assert collected.ranks == [{"heard": ["success"], "saved": [support.SAVING_STEP]}]
    assert collected.traces[0].metadata["frameworks"]["lightning"]["async_checkpoint"]


def test_a_crash_is_still_a_failure(lightning):
    collected = lightning.collected("ending", {"stop": True}, fails_at=2, expect=1)
    assert collected.ranks[0]["heard"] == ["on_exception", "failed"]
