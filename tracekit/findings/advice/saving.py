"""Fixes for time spent on saving checkpoints."""

from tracekit.findings.remedy import Remedy, sentences
from tracekit.job.job import Job
from tracekit.model.vocabulary.trainers import Framework

SAVE_IN_BACKGROUND = Remedy(
    "Save in the background with `torch.distributed.checkpoint.async_save`, called on every rank. It needs "
    'a CPU backend, as in `init_process_group("cpu:gloo,cuda:nccl")`.',
    {
        Framework.MEGATRON: "Save in the background with `--async-save --ckpt-format torch_dist`.",
        Framework.TORCHTITAN: 'Save in the background: set `async_mode="async"` in the checkpoint config.',
        Framework.LIGHTNING: "Save in the background with `Trainer(plugins=[AsyncCheckpointIO()])`.",
    },
    caution="A copy of the state then stays in host memory until it is written.",
)
SAVE_LESS_OFTEN = Remedy(
    "Save less often.",
    {
        Framework.HF_TRAINER: "Save less often by raising `save_steps`.",
        Framework.MEGATRON: "Save less often by raising `--save-interval`.",
        Framework.TORCHTITAN: "Save less often by raising `interval` in the checkpoint config.",
        Framework.LIGHTNING: "Save less often by raising `ModelCheckpoint(every_n_train_steps=...)`.",
    },
)


def for_checkpoint(job: Job) -> str:
    return sentences(
        SAVE_LESS_OFTEN.for_job(job),
        "" if "async_checkpoint" in job.features else SAVE_IN_BACKGROUND.for_job(job),
        "The saving assumes that the job always saves as often as it did in these steps.",
    )
