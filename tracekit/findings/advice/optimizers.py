"""Fixes for an optimizer that updates one tensor at a time."""

from tracekit.findings.remedy import Remedy, sentences
from tracekit.job.job import Job
from tracekit.model.vocabulary.frameworks import TAKES_FOREACH, TAKES_FUSED
from tracekit.model.vocabulary.trainers import Framework

FUSED_OPTIMIZER = Remedy(
    "Pass `fused=True` to `{optimizer}`{fallback}.",
    {Framework.HF_TRAINER: 'Use a fused optimizer, such as `TrainingArguments(optim="adamw_torch_fused")`.'},
    caution="Rounding can then differ slightly.",
)
FOREACH_OPTIMIZER = Remedy(
    "Pass `foreach=True` to `{optimizer}`.",
    caution="The update then needs memory for one more copy of the parameters.",
)


def _noted_optimizers(job: Job) -> list[dict[str, object]]:
    noted = job.noted("settings").get("optimizers")
    return [one for one in noted if isinstance(one, dict)] if isinstance(noted, list) else []


def _option_is_on(job: Job, option: str) -> bool:
    return option in job.features or any(one.get(option) for one in _noted_optimizers(job))


def _optimizer_among(job: Job, names: tuple[str, ...]) -> str:
    """The first of `names` that the job uses; '' if there is none."""
    noted = [one.get("name") for one in _noted_optimizers(job)]
    return next((name for name in names if name in noted or name in job.features), "")


def _batched_optimizer(job: Job) -> str:
    """The option that makes the job's optimizer update many tensors in one call; '' if it has none left."""
    if _option_is_on(job, "fused"):
        return ""
    if name := _optimizer_among(job, TAKES_FUSED):
        fallback = "" if _option_is_on(job, "foreach") else ", or `foreach=True` if it refuses that"
        return FUSED_OPTIMIZER.for_job(job, optimizer=name, fallback=fallback)
    if (name := _optimizer_among(job, TAKES_FOREACH)) and not _option_is_on(job, "foreach"):
        return FOREACH_OPTIMIZER.for_job(job, optimizer=name)
    return ""


def could_fuse_adam(job: Job) -> bool:
    return not _option_is_on(job, "fused") and bool(_optimizer_among(job, ("Adam", "AdamW")))


def for_optimizer(job: Job) -> str:
    if _option_is_on(job, "fused"):
        return "The optimizer is already fused or compiled, so give it fewer, larger tensors."
    return _batched_optimizer(job) or (
        "Compile the optimizer's step with `torch.compile`, or give it fewer, larger tensors. "
        "Rounding can then differ slightly."
    )


def for_dtensor(job: Job) -> str:
    already_batched = _option_is_on(job, "foreach") or "optimizer" not in job.features
    action = "Compile more of the step" if "compiled" in job.features else "Use `torch.compile`"
    return sentences(
        "" if already_batched else _batched_optimizer(job),
        f"{action}, which resolves DTensor's dispatch ahead of time, or compute on `to_local()` tensors.",
    )
