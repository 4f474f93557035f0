"""Hugging Face's Accelerate: its saves and settings."""

from __future__ import annotations

from typing import Any

from tracekit_collectors import calls
from tracekit_collectors.recording.frameworks import Framework, layout_of_ddp, values_of, version_of
from tracekit_collectors.torch_api.patching import patch

_SETTINGS = ("gradient_accumulation_steps", "mixed_precision", "non_blocking")


def _settings(accelerator: Any) -> dict[str, Any]:
    return {**version_of("accelerate"), **values_of(accelerator, _SETTINGS)}


_ACCELERATE = Framework("accelerate", _settings, layout_of_ddp, delegates=True)


def _install(module: Any) -> None:
    patch(module.Accelerator, "backward", calls.run_by(_ACCELERATE))
    for name in ("save_state", "save_model"):
        patch(module.Accelerator, name, calls.checkpoint)


INSTALLERS = {"accelerate.accelerator": _install}
