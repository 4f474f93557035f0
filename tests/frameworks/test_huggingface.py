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
    assert collected.run.layout == "DDP (2)"
    metadata = collected.traces[0].metadata
    assert metadata["layout"] == {"data": 2, "tensor": 1, "pipeline": 1, "zero_stage": 0}
    assert metadata["frameworks"][name]["gradient_accumulation_steps"] == case["accumulation"]


def test_the_trainer_on_top_of_deepspeed(huggingface):
    automatic = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
    config = {"zero_optimization": {"stage": 2}, **dict.fromkeys(automatic, "auto")}
    case = {"accumulation": 3, "arguments": {"deepspeed": config}}
    collected = huggingface.collected("trainer", **case)
    support.assert_unharmed(collected, huggingface.plain("trainer", **case))
    support.assert_steps_are_the_frameworks(collected, 3)
    support.assert_loading_evaluation_and_saving_are_seen(collected)
    assert collected.run.layout == "ZeRO-2 (2)"
    frameworks = collected.traces[0].metadata["frameworks"]
    assert set(frameworks) == {"hf_trainer", "accelerate", "deepspeed"}
    assert frameworks["deepspeed"]["train_batch_size"] == 2 * 4 * 3


def test_a_trainer_that_is_only_imported_is_not_recorded(huggingface):
    metadata = huggingface.collected("accelerate", **CASES[0]).traces[0].metadata
    assert "transformers.trainer" in metadata["settings"]["imported"]
    assert list(metadata["frameworks"]) == ["accelerate"]
