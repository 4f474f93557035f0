"""Fixes for time lost on the host, which several rules share. None names a setting that is seen to be on."""

from tracekit.findings.remedy import Remedy, now, sentences
from tracekit.job.job import Job
from tracekit.model.terms import Mode
from tracekit.model.vocabulary.frameworks import TAKES_FOREACH, TAKES_FUSED
from tracekit.model.vocabulary.trainers import Framework
from tracekit.tables.host.launches import graphed_share

# Of the kernels. Even a step that is one graph launches a few kernels to fill its inputs.
_WHOLE_STEP_GRAPHED = 0.85

SHARED_GPU = "Check with `nvidia-smi` that no other process shares the GPU."

START_LOADER_WORKERS = Remedy(
    "Load batches in the background with `DataLoader(num_workers=4, persistent_workers=True)`.",
    {
        Framework.HF_TRAINER: "Load batches in the background with "
        "`TrainingArguments(dataloader_num_workers=4, dataloader_persistent_workers=True)`.",
        Framework.MEGATRON: "Load batches in the background with `--num-workers 4`.",
        Framework.LIGHTNING: "Load batches in the background: return "
        "`DataLoader(num_workers=4, persistent_workers=True)` from `train_dataloader()`.",
        Framework.DEEPSPEED: "Load batches in the background with `DataLoader(num_workers=4)`, or with "
        "`deepspeed_io(num_local_io_workers=4)` if the engine builds the loader.",
    },
)
MORE_LOADER_WORKERS = Remedy(
    "The loader's workers cannot keep up, so raise `num_workers`{now}.",
    {
        Framework.HF_TRAINER: "The loader's workers cannot keep up, so raise `dataloader_num_workers`{now}.",
        Framework.MEGATRON: "The loader's workers cannot keep up, so raise `--num-workers`{now}.",
    },
    caution="If no core is free, make each sample cheaper to read and decode instead.",
)
PINNED_BATCHES = Remedy(
    "Also pass `pin_memory=True`, and copy batches with `non_blocking=True`.",
    {
        Framework.HF_TRAINER: "Also set `dataloader_pin_memory=True`.",
        Framework.ACCELERATE: "Also pass `pin_memory=True`, and give the `Accelerator` a "
        "`DataLoaderConfiguration(non_blocking=True)`.",
        Framework.LIGHTNING: "Also pass `pin_memory=True`.",
    },
)
COLLECT_TOGETHER = Remedy(
    "Call `gc.disable()`, and then `gc.collect()` on all ranks at once, every few hundred steps.",
    {
        Framework.MEGATRON: "Collect on all ranks at once with `--manual-gc --manual-gc-interval 100`.",
        Framework.TORCHTITAN: "Collect less often by raising `gc_freq`.",
    },
    caution="Memory that reference cycles hold is then freed later.",
)
COLLECT_LESS_OFTEN = Remedy(
    "Automatic collection is off, so the script calls `gc.collect()` itself. Call it less often.",
    {
        Framework.MEGATRON: "Collect less often by raising `--manual-gc-interval`.",
        Framework.TORCHTITAN: "Collect less often by raising `gc_freq`.",
    },
    caution="Memory that reference cycles hold is then freed later.",
)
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
FEWER_SYNCS = Remedy(
    "Keep values on the GPU: add them up in a tensor, and call `.item()` or `.cpu()` only when you log.",
    {
        Framework.HF_TRAINER: "Raise `logging_steps`, and set `logging_nan_inf_filter=False`, which stops "
        "the Trainer from reading each loss. In your own code, call `.item()` or `.cpu()` only when you log.",
        Framework.LIGHTNING: "Give `self.log` tensors and not the result of `.item()`, and raise "
        "`log_every_n_steps`.",
    },
)
COMPILE = Remedy(
    "Compile the model with `torch.compile`, which runs fewer, larger operators.",
    {Framework.HF_TRAINER: "Compile the model with `TrainingArguments(torch_compile=True)`."},
    caution="Rounding can then differ slightly.",
)
CUDA_GRAPHS = Remedy(
    'Launch the step as CUDA graphs with `torch.compile(mode="reduce-overhead")`.',
    {
        Framework.HF_TRAINER: 'Launch the step as CUDA graphs with `torch_compile_mode="reduce-overhead"`.',
        Framework.MEGATRON: "Launch the layers as CUDA graphs with `--cuda-graph-impl local`.",
    },
    caution="Graphs need fixed shapes and take more GPU memory, and rounding can differ slightly.",
)
GRAPH_THE_REST = Remedy(
    "CUDA graphs launch only {share} of the kernels, so capture the rest of the step too. One "
    "`torch.cuda.graph` can hold the model, the loss and an optimizer that has `capturable=True`.",
    caution="What is captured needs fixed shapes, and must not wait for the GPU.",
)
FUSED_OPTIMIZER = Remedy(
    "Pass `fused=True` to `{optimizer}`{fallback}.",
    {Framework.HF_TRAINER: 'Use a fused optimizer, such as `TrainingArguments(optim="adamw_torch_fused")`.'},
    caution="Rounding can then differ slightly.",
)
FOREACH_OPTIMIZER = Remedy(
    "Pass `foreach=True` to `{optimizer}`.",
    caution="The update then needs memory for one more copy of the parameters.",
)
GRADIENTS_IN_BUCKETS = Remedy(
    "Spare DDP its gradient copies with `gradient_as_bucket_view=True`, if that is not set.",
    {
        Framework.LIGHTNING: "Spare DDP its gradient copies with "
        "`DDPStrategy(gradient_as_bucket_view=True)`, if that is not set.",
        Framework.ACCELERATE: "Spare DDP its gradient copies with "
        "`DistributedDataParallelKwargs(gradient_as_bucket_view=True)`, if that is not set.",
    },
)
LARGER_BATCH = "A larger batch also helps, if memory and the training recipe allow it."


def for_loader(job: Job) -> str:
    settings = job.noted("settings")
    has_workers = "loader_workers" in job.features or settings.get("loader_workers")
    workers = MORE_LOADER_WORKERS if has_workers else START_LOADER_WORKERS
    unpinned = "pageable_upload" in job.features and not settings.get("pin_memory")
    return sentences(
        workers.for_job(job, now=now(job, "loader_workers")), PINNED_BATCHES.for_job(job) if unpinned else ""
    )


def for_gc(job: Job) -> str:
    settings = job.noted("settings")
    freeze = "Call `gc.freeze()` once the model is built, so that collections pass over start-up's objects."
    if settings.get("gc_frozen"):
        freeze = ""
    collect = COLLECT_LESS_OFTEN if settings.get("gc_enabled") is False else COLLECT_TOGETHER
    return sentences(freeze, collect.for_job(job))


def for_checkpoint(job: Job) -> str:
    return sentences(
        SAVE_LESS_OFTEN.for_job(job),
        "" if "async_checkpoint" in job.features else SAVE_IN_BACKGROUND.for_job(job),
        "The saving assumes that the job always saves as often as it did in these steps.",
    )


def for_syncs(job: Job) -> str:
    pinned = "Copy to the GPU from pinned memory, with `non_blocking=True`."
    return sentences(FEWER_SYNCS.for_job(job), pinned if "pageable_upload" in job.features else "")


def graphs_would_help(job: Job) -> bool:
    return job.mode == Mode.GPU and graphed_share(job) < _WHOLE_STEP_GRAPHED


def fewer_launches(job: Job) -> str:
    if job.mode == Mode.CPU:
        first = "Use fewer, larger operators." if "compiled" in job.features else COMPILE.for_job(job)
    elif not graphs_would_help(job):
        first = "CUDA graphs already launch the step, so only fewer kernels help. See `--show sequences`."
    elif share := graphed_share(job):
        first = GRAPH_THE_REST.for_job(job, share=f"{share:.0%}")
    else:
        first = CUDA_GRAPHS.for_job(job)
    return sentences(first, LARGER_BATCH)


def for_owner(job: Job, owner: str) -> str:
    """For a host that is too slow because of one owner."""
    has = job.features
    if owner == "optimizer":
        return _for_optimizer(job)
    if owner == "dtensor":
        return _for_dtensor(job)
    if owner == "fsdp":
        how = "coarsen `auto_wrap_policy`"
        if "fsdp2" in has:
            how = "apply `fully_shard` to whole blocks, or to lists of several"
        return f"Make the FSDP groups larger and fewer: {how}. Peak memory rises with the size of a group."
    if owner == "ddp":
        return GRADIENTS_IN_BUCKETS.for_job(job)
    if owner == "compile" and "recompiles" in has:
        return "The model compiles in these steps. See why with `TORCH_LOGS=recompiles`."
    if owner == "compile":
        return "Compile larger regions, so that fewer guards run: `TORCH_LOGS=graph_breaks` lists breaks."
    if owner == "allocator":
        return (
            "The allocator asks the driver for memory during the step. Remove any `empty_cache()` call, "
            "lower peak memory, or set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`."
        )
    if owner == "python":
        return "Move that code off the training thread, or make it cheaper."
    return fewer_launches(job)


def _noted_optimizers(job: Job) -> list[dict[str, object]]:
    noted = job.noted("settings").get("optimizers")
    return [one for one in noted if isinstance(one, dict)] if isinstance(noted, list) else []


def _optimizer_option_is_on(job: Job, option: str) -> bool:
    return option in job.features or any(one.get(option) for one in _noted_optimizers(job))


def _optimizer_among(job: Job, names: tuple[str, ...]) -> str:
    """The first of `names` that the job uses; '' if there is none."""
    noted = [one.get("name") for one in _noted_optimizers(job)]
    return next((name for name in names if name in noted or name in job.features), "")


def _batched_optimizer(job: Job) -> str:
    """The option that makes the job's optimizer update many tensors in one call; '' if it has none left."""
    if _optimizer_option_is_on(job, "fused"):
        return ""
    if name := _optimizer_among(job, TAKES_FUSED):
        fallback = "" if _optimizer_option_is_on(job, "foreach") else ", or `foreach=True` if it refuses that"
        return FUSED_OPTIMIZER.for_job(job, optimizer=name, fallback=fallback)
    if (name := _optimizer_among(job, TAKES_FOREACH)) and not _optimizer_option_is_on(job, "foreach"):
        return FOREACH_OPTIMIZER.for_job(job, optimizer=name)
    return ""


def could_fuse_adam(job: Job) -> bool:
    return not _optimizer_option_is_on(job, "fused") and bool(_optimizer_among(job, ("Adam", "AdamW")))


def _for_optimizer(job: Job) -> str:
    if _optimizer_option_is_on(job, "fused"):
        return "The optimizer is already fused or compiled, so give it fewer, larger tensors."
    return _batched_optimizer(job) or (
        "Compile the optimizer's step with `torch.compile`, or give it fewer, larger tensors. "
        "Rounding can then differ slightly."
    )


def _for_dtensor(job: Job) -> str:
    already_batched = _optimizer_option_is_on(job, "foreach") or "optimizer" not in job.features
    action = "Compile more of the step" if "compiled" in job.features else "Use `torch.compile`"
    return sentences(
        "" if already_batched else _batched_optimizer(job),
        f"{action}, which resolves DTensor's dispatch ahead of time, or compute on `to_local()` tensors.",
    )
