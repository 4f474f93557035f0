"""Fixes for slow or repeated work on the device."""

from tracekit.findings.advice.optimizers import before_mixed_precision
from tracekit.findings.remedy import Remedy, sentences
from tracekit.job.job import Job
from tracekit.model.vocabulary.trainers import Framework
from tracekit.summary.gpu_formats import BF16

_CONVERGENCE = "Check that the loss converges as before."
USE_BFLOAT16 = Remedy(
    'Run the forward pass and the loss under `torch.autocast("cuda", dtype=torch.{autocast})`.',
    {
        Framework.MEGATRON: "Pass `--bf16`.",
        Framework.TORCHTITAN: 'Set `training.mixed_precision_param="bfloat16"`.',
        Framework.HF_TRAINER: "Set `bf16=True`, which turns on `torch.autocast`.",
        Framework.LIGHTNING: 'Set `Trainer(precision="bf16-mixed")`, which turns on `torch.autocast`.',
        Framework.DEEPSPEED: 'Set `"bf16": {{"enabled": true}}`, and cast floating-point inputs with '
        "`.bfloat16()`.",
        Framework.ACCELERATE: 'Set `Accelerator(mixed_precision="bf16")`, which turns on `torch.autocast`.',
    },
    caution=_CONVERGENCE,
    sets={"autocast": "bfloat16"},
)
USE_FLOAT16 = Remedy(
    'Run the forward pass and the loss under `torch.autocast("cuda", dtype=torch.float16)`, and scale the '
    "loss with `torch.amp.GradScaler`.",
    {
        Framework.MEGATRON: "Pass `--fp16`.",
        Framework.TORCHTITAN: "torchtitan cannot train in float16, so this needs a GPU that has bfloat16.",
        Framework.HF_TRAINER: "Set `fp16=True`, which turns on `torch.autocast`.",
        Framework.LIGHTNING: 'Set `Trainer(precision="16-mixed")`, which turns on `torch.autocast`.',
        Framework.DEEPSPEED: 'Set `"fp16": {{"enabled": true, "auto_cast": true}}`.',
        Framework.ACCELERATE: 'Set `Accelerator(mixed_precision="fp16")`, which turns on `torch.autocast`.',
    },
    caution=_CONVERGENCE,
)
WIDEN_AUTOCAST = Remedy(
    "Other products already run in 16 bits, so bring these under `torch.autocast` too, unless they were "
    "kept in float32 on purpose.",
    caution=_CONVERGENCE,
)
USE_TF32 = Remedy(
    'Where float32 must stay, allow TF32 with `torch.set_float32_matmul_precision("high")` and '
    "`torch.backends.cudnn.allow_tf32 = True`.",
    {Framework.HF_TRAINER: "Where float32 must stay, set `tf32={tf32}`."},
    sets={"tf32": True},
)
FUSE_ATTENTION = Remedy(
    "Call `torch.nn.functional.scaled_dot_product_attention` instead "
    '(`attn_implementation="sdpa"` for a Hugging Face model).',
    {
        Framework.MEGATRON: "Use Transformer Engine's attention, with `--attention-backend flash`.",
        Framework.HF_TRAINER: 'Load the model with `attn_implementation="sdpa"`.',
    },
    caution="A fused kernel does not return the attention weights.",
)
CHECKPOINT_LESS = Remedy(
    "Call fewer blocks through `torch.utils.checkpoint`, or none. On a Hugging Face model, drop "
    "`gradient_checkpointing_enable()` or `activation_checkpointing_enable()`.",
    {
        Framework.MEGATRON: "Drop `--recompute-granularity`, `--recompute-method` and "
        "`--recompute-num-layers`.",
        Framework.TORCHTITAN: "Set `activation_remat=None` (in older releases, turn off "
        "`activation_checkpoint`).",
        Framework.HF_TRAINER: "Drop `activation_checkpointing` or `gradient_checkpointing` from the training "
        "arguments.",
    },
    caution="The activations then stay in memory, so do this only as far as they fit. "
    "The saving is for recomputing nothing.",
    sets={"activation_checkpointing": False},
)
OFFLOAD_LESS = Remedy(
    "Offload less to the CPU{how}. What must stay there belongs in pinned memory.",
    {
        Framework.DEEPSPEED: "Offload less: under `zero_optimization`, drop `offload_param` first, and then "
        "`offload_optimizer`. A script that builds DeepSpeedCPUAdam itself then needs an optimizer for the "
        "GPU. What must stay on the CPU belongs in pinned memory.",
        Framework.TORCHTITAN: "Offload less, with `training.enable_cpu_offload=False`.",
    },
    caution="What is no longer offloaded takes GPU memory.",
)


def mixed_precision(job: Job) -> str:
    remedy = USE_BFLOAT16 if BF16 in job.features else USE_FLOAT16
    return sentences(remedy.for_job(job), before_mixed_precision(job))
