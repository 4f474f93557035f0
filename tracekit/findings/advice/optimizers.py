"""Fixes for an optimizer that updates one tensor at a time."""

from tracekit.findings.advice.memory import if_it_fits
from tracekit.findings.remedy import Remedy, sentences
from tracekit.job.frameworks import UNKNOWN, setting
from tracekit.job.job import Job
from tracekit.model.demand import Demand
from tracekit.model.vocabulary.frameworks import TAKES_FOREACH, TAKES_FUSED
from tracekit.model.vocabulary.trainers import Framework

_ROUNDING = "Rounding can then differ slightly."
FUSED_OPTIMIZER = Remedy(
    "Pass `fused=True` to `{optimizer}`{fallback}.",
    {
        Framework.MEGATRON: "Install Transformer Engine, whose fused optimizers Megatron then uses.",
        Framework.LIGHTNING: "Use `{optimizer}(fused=True)`, unless gradients are clipped under mixed "
        "precision: Lightning refuses that.",
    },
    caution=_ROUNDING,
    sets={"fused": True},
)
FUSED_ADAMW = Remedy(
    "",
    {Framework.HF_TRAINER: 'Use the fused AdamW, with `TrainingArguments(optim="adamw_torch_fused")`.'},
    caution=_ROUNDING,
    # If that is set and the optimizer is not fused, the script made its own.
    done_if={Framework.HF_TRAINER: ("optim", "adamw_torch_fused")},
    sets={"fused": True},
)
UNFUSE_TO_CLIP = Remedy(
    "",
    {
        Framework.LIGHTNING: "If gradients are clipped, also pass `fused=False` to the optimizer: Lightning "
        "refuses to clip for a fused one under mixed precision."
    },
)
FOREACH_OPTIMIZER = Remedy(
    "Pass `foreach=True` to `{optimizer}`.",
    caution="The update then needs memory for one more copy of the parameters.",
    sets={"foreach": True},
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
    name = _optimizer_among(job, TAKES_FUSED)
    if name and not _lightning_refuses_fused(job):
        fallback = "" if _option_is_on(job, "foreach") else ", or `foreach=True` if it refuses that"
        by_trainer = FUSED_ADAMW.for_job(job) if name == "AdamW" else ""
        return by_trainer or FUSED_OPTIMIZER.for_job(job, optimizer=name, fallback=fallback)
    name = name or _optimizer_among(job, TAKES_FOREACH)
    if name and not _option_is_on(job, "foreach"):
        return if_it_fits(job, FOREACH_OPTIMIZER.for_job(job, optimizer=name), Demand(foreach=True))
    return ""


def _lightning_refuses_fused(job: Job) -> bool:
    clips = setting(job, Framework.LIGHTNING, "gradient_clip_val") not in (UNKNOWN, None, 0)
    return clips and setting(job, Framework.LIGHTNING, "precision") in ("16-mixed", "bf16-mixed")


def before_mixed_precision(job: Job) -> str:
    """What must change in the optimizer if the job turns mixed precision on."""
    may_clip = setting(job, Framework.LIGHTNING, "gradient_clip_val") not in (None, 0)
    return UNFUSE_TO_CLIP.for_job(job) if may_clip and _option_is_on(job, "fused") else ""


def could_fuse_adam(job: Job) -> bool:
    if _option_is_on(job, "fused") or _lightning_refuses_fused(job):
        return False
    return bool(_optimizer_among(job, ("Adam", "AdamW")))


def for_optimizer(job: Job) -> str:
    if _option_is_on(job, "fused"):
        return "The optimizer is already fused or compiled, so give it fewer, larger tensors."
    if _lightning_refuses_fused(job):
        return _batched_optimizer(job) or "Give the optimizer fewer, larger tensors."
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
