"""The plug-ins."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracekit_collectors.plugins import (
    accelerate,
    colossalai,
    deepspeed,
    grain,
    hf_trainer,
    lightning,
    megatron,
    torchtitan,
)

INSTALLERS: dict[str, Callable[[Any], None]] = {
    **accelerate.INSTALLERS,
    **colossalai.INSTALLERS,
    **deepspeed.INSTALLERS,
    **grain.INSTALLERS,
    **hf_trainer.INSTALLERS,
    **lightning.INSTALLERS,
    **megatron.INSTALLERS,
    **torchtitan.INSTALLERS,
}
