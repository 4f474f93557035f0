import pytest

from tests.frameworks import support

CASES = [{"accumulation": 1, "lora": False}, {"accumulation": 3, "lora": True}]


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize(("scenario", "name"), [("trainer", "hf_trainer"), ("accelerate", "accelerate")])
def test_training(huggingface, scenario, name, case):
    collected = huggingface.collected(scenario, **case)
    support.assert_unharmed(collected, huggingface.plain(scenario, **case))
    support.assert_steps_are_the_frameworks(collected, case["accumulation"])
    support.assert_loading_evaluation_and_saving_are_seen(collected)
    metadata = collected.traces[0].metadata
    assert metadata["layout"] == {"data": 2, "tensor": 1, "pipeline": 1, "zero_stage": 0}
    assert metadata["frameworks"][name]["gradient_accumulation_steps"] == case["accumulation"]


def test_a_trainer_that_is_only_imported_is_not_recorded(huggingface):
    metadata = huggingface.collected("accelerate", **CASES[0]).traces[0].metadata
    assert "transformers.trainer" in metadata["settings"]["imported"]
    assert list(metadata["frameworks"]) == ["accelerate"]
