"""The Trainer of Hugging Face's transformers: its evaluations, saves and `TrainingArguments`."""

from __future__ import annotations

from typing import Any

from tracekit_collectors import calls
from tracekit_collectors.recording.frameworks import Framework, layout_of_ddp, values_of, version_of
from tracekit_collectors.torch_api.patching import patch

_SETTINGS = (
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "gradient_checkpointing",
    "logging_steps",
    "logging_nan_inf_filter",
    "save_steps",
    "save_strategy",
    "dataloader_num_workers",
    "dataloader_pin_memory",
    "optim",
    "bf16",
    "fp16",
    "tf32",
    "torch_compile",
    "torch_compile_mode",
    "train_sampling_strategy",
    "average_tokens_across_devices",
    "include_num_input_tokens_seen",
)


def _settings(trainer: Any) -> dict[str, Any]:
    return {**version_of("transformers"), **values_of(trainer.args, _SETTINGS)}


_TRAINER = Framework("hf_trainer", _settings, layout_of_ddp, delegates=True)


def _install(module: Any) -> None:
    patch(module.Trainer, "train", calls.run_by(_TRAINER))
    for name in ("_save_checkpoint", "save_model"):
        patch(module.Trainer, name, calls.checkpoint)
    for name in ("evaluate", "predict"):
        patch(module.Trainer, name, calls.timed_as("evaluation"))


def _install_models(module: Any) -> None:
    patch(module.PreTrainedModel, "eval", calls.evaluation_began)  # It does not call torch's.


def _install_generation(module: Any) -> None:
    patch(module.GenerationMixin, "generate", calls.timed_as("generation"))


INSTALLERS = {
    "transformers.trainer": _install,
    "transformers.modeling_utils": _install_models,
    "transformers.generation.utils": _install_generation,
}
