"""Fixes for time spent on saving checkpoints."""

from tracekit.findings.remedy import Remedy, sentences
from tracekit.job.frameworks import UNKNOWN, frameworks, setting
from tracekit.job.job import Job
from tracekit.model.vocabulary.trainers import Framework

_IN_HOST_MEMORY = "A copy of the state then stays in host memory until it is written."
SAVE_IN_BACKGROUND = Remedy(
    "Save in the background with `torch.distributed.checkpoint.async_save`, called on every rank. It needs "
    f'a CPU backend, as in `init_process_group("cpu:gloo,cuda:nccl")`. {_IN_HOST_MEMORY}',
    {
        Framework.DEEPSPEED: "",
        Framework.HF_TRAINER: "",
        Framework.MEGATRON: "Save in the background with `--async-save --use-persistent-ckpt-worker`. That "
        f"needs a distributed checkpoint format, as is the default. {_IN_HOST_MEMORY}",
        Framework.TORCHTITAN: 'Save in the background with `checkpointer.async_mode="async"`. '
        f"{_IN_HOST_MEMORY}",
        Framework.LIGHTNING: "Save in the background with `Trainer(plugins=[AsyncCheckpointIO()])`. It first "
        "copies the weights and the optimizer's state on the GPU, so as much GPU memory again must be free.",
    },
    done_if={Framework.MEGATRON: ("async_save", True), Framework.LIGHTNING: ("async_checkpoint", True)},
)
SAVE_LESS_OFTEN = Remedy(
    "Save less often.",
    {
        Framework.HF_TRAINER: "Save less often by raising `save_steps`.",
        Framework.MEGATRON: "Save less often by raising `--save-interval`.",
        Framework.TORCHTITAN: "Save less often by raising `checkpointer.interval`.",
        Framework.LIGHTNING: "Save less often by raising `ModelCheckpoint(every_n_train_steps=...)`, or "
        "whichever other interval it has.",
    },
)


def for_checkpoint(job: Job) -> str:
    ignores_save_steps = setting(job, Framework.HF_TRAINER, "save_strategy") not in (UNKNOWN, "steps")
    return sentences(
        SAVE_LESS_OFTEN.plain if ignores_save_steps else SAVE_LESS_OFTEN.for_job(job),
        SAVE_IN_BACKGROUND.for_job(job) if _could_save_in_background(job) else "",
        "The saving assumes that the job always saves as often as it did in these steps.",
    )


def _could_save_in_background(job: Job) -> bool:
    # Lightning's sharded strategies refuse a plugin for checkpoints.
    if Framework.LIGHTNING in frameworks(job) and job.features & {"fsdp1", "fsdp2"}:
        return False
    return (
        "async_checkpoint" not in job.features and setting(job, Framework.MEGATRON, "ckpt_format") != "torch"
    )
