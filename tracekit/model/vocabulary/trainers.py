"""The training frameworks whose settings the advice names, and the signs that each leaves."""

import re
from dataclasses import dataclass
from enum import Enum

# The autograd functions that DeepSpeed's ZeRO-3 puts around each module. They show without stacks.
ZERO3_OPERATORS = r"^(PreBackwardFunctionForModule|PostBackwardFunctionModule|LinearFunctionForZeroStage3)"


class Framework(Enum):
    """The value is the name under which a framework is listed among a file's features and settings."""

    DEEPSPEED = "deepspeed"
    MEGATRON = "megatron"
    HF_TRAINER = "hf_trainer"
    ACCELERATE = "accelerate"
    LIGHTNING = "lightning"
    TORCHTITAN = "torchtitan"
    COLOSSALAI = "colossalai"


@dataclass(frozen=True)
class Signs:
    names: re.Pattern[str]  # matches a Python frame, annotation or operator that only this framework makes
    modules: tuple[str, ...]  # its modules, as `tracekit collect` lists them


SIGNS = {
    Framework.DEEPSPEED: Signs(
        re.compile(
            r"(^|/)deepspeed/runtime/(engine|pipe/engine|zero/stage\w+)\.py"
            rf"|^DeepSpeed(Engine|ZeroOptimizer)|#DeepSpeedCPUAdam\.step|{ZERO3_OPERATORS}"
        ),
        ("deepspeed",),
    ),
    Framework.MEGATRON: Signs(
        re.compile(
            r"(^|/)megatron/(core|training|model)/"
            r"|^LinearWithGradAccumulationAndAsyncCommunication"
            r"|^_ReduceScatterToSequenceParallelRegion"
        ),
        ("megatron.core", "megatron.training"),
    ),
    Framework.HF_TRAINER: Signs(re.compile(r"(^|/)transformers/trainer\.py"), ("transformers.trainer",)),
    Framework.ACCELERATE: Signs(
        re.compile(r"(^|/)accelerate/(accelerator|optimizer|data_loader)\.py"), ("accelerate",)
    ),
    Framework.LIGHTNING: Signs(
        re.compile(r"(^|/)(lightning/pytorch|pytorch_lightning)/(loops|trainer|strategies)/|^\[pl\]\["),
        ("lightning.pytorch", "pytorch_lightning"),
    ),
    Framework.TORCHTITAN: Signs(re.compile(r"(^|/)torchtitan/(train|trainer)\.py"), ("torchtitan",)),
    Framework.COLOSSALAI: Signs(re.compile(r"(^|/)colossalai/(booster|zero)/"), ()),
}
