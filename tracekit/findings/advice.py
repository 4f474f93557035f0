"""Cures that several rules share. None names a setting that the traces show to be on."""

from tracekit.analysis.job import Job
from tracekit.analysis.layout import layout
from tracekit.model.terms import Mode


def for_loader(job: Job) -> str:
    settings = job.noted("settings")
    if "loader_workers" in job.features or settings.get("loader_workers"):
        now = (
            f" (now {settings['loader_workers']})" if isinstance(settings.get("loader_workers"), int) else ""
        )
        text = f"The workers cannot keep up: raise `num_workers`{now}, or make each sample cheaper to read and decode."
    else:
        text = "Load in the background: `DataLoader(num_workers=4, persistent_workers=True)`, with more workers if needed."
    if "pageable_upload" in job.features and not settings.get("pin_memory"):
        text += " Add `pin_memory=True`, and copy with `non_blocking=True`."
    return text


def for_gc(job: Job) -> str:
    settings = job.noted("settings")
    if settings.get("gc_enabled") is False:
        return "Automatic collection is already off, so the script collects: do it less often, or only `gc.collect(1)`."
    freeze = "" if settings.get("gc_frozen") else "Call `gc.freeze()` once the model is built. "
    return f"{freeze}Use `gc.disable()`, and call `gc.collect()` at the same step on all ranks, every few hundred steps."


def for_checkpoint(job: Job) -> str:
    save = (
        ""
        if "async_checkpoint" in job.features
        else "Save in the background with `torch.distributed.checkpoint.async_save`. "
    )
    return f"{save}Saving less often helps in proportion: the figure assumes as many saves a step as were recorded."


def for_syncs(job: Job) -> str:
    text = "Keep values on the device: sum them in a tensor, and call `.item()` or `.cpu()` only every so many steps."
    if "pageable_upload" in job.features:
        text += " Copy from pinned memory with `non_blocking=True`."
    return text


def for_gaps(job: Job) -> str:
    return "Check with `nvidia-smi` that no other process shares the GPU."


def fewer_launches(job: Job) -> str:
    if job.mode == Mode.CPU:
        return "Use fewer, larger operators" + (
            "." if "compiled" in job.features else ", or `torch.compile`."
        )
    if "graphs" in job.features:
        return "CUDA graphs are already in use: capture more of the step, or raise the batch size."
    if "compiled" in job.features:
        return 'Capture the compiled step in CUDA graphs (`mode="reduce-overhead"`), or raise the batch size.'
    return 'Launch less: `torch.compile` the model (`mode="reduce-overhead"` adds CUDA graphs), or raise the batch size.'


def for_owner(job: Job, owner: str) -> str:
    """For a host that is too slow because of one owner."""
    has = job.features
    if owner == "optimizer":
        optimizers = job.noted("settings").get("optimizers")
        on = (
            {key for one in optimizers if isinstance(one, dict) for key in one if one[key] is True}
            if isinstance(optimizers, list)
            else set()
        )
        if "fused" in has | on:
            return (
                "The optimizer is already fused or compiled: give it fewer, larger tensors. "
                + fewer_launches(job)
            )
        return "Pass `fused=True` to the optimizer" + (
            "." if "foreach" in has | on else ", or `foreach=True` where it has none."
        )
    if owner == "dtensor":
        batched = (
            "" if has & {"foreach", "fused"} else "Pass `foreach=True` or `fused=True` to the optimizer. "
        )
        trace = "Compile more of the step" if "compiled" in has else "`torch.compile` the model"
        return f"{batched}{trace}, which resolves DTensor dispatch ahead of time, or work on `to_local()` tensors."
    if owner == "fsdp":
        call = (
            "apply `fully_shard` to whole blocks"
            if "fsdp2" in has
            else "raise the size in `auto_wrap_policy`"
        )
        return f"Make the FSDP groups larger and fewer: {call}, so that each set of hooks serves more parameters."
    if owner == "ddp":
        return "Pass `gradient_as_bucket_view=True` to DDP if it is not set, and raise `bucket_cap_mb`."
    if owner == "compile":
        if "recompiles" in has:
            return "The model compiles inside the window: see why with `TORCH_LOGS=recompiles`, or profile later steps."
        return "Compile larger regions, with fewer graph breaks (`TORCH_LOGS=graph_breaks`), so that fewer guards run."
    if owner == "allocator":
        return "The allocator goes to the driver mid-step: lower peak memory, drop `empty_cache()`, or set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`."
    if owner == "python":
        how = (
            "`--show host_sites` names the frames"
            if "stacks" in has
            else "`tracekit collect --stacks` names the line"
        )
        return f"Move that Python off the training thread, or make it cheaper; {how}."
    return fewer_launches(job)


def for_overlap(job: Job, kind: str) -> str:
    """For exposed communication, most of it of one kind."""
    found, has = layout(job), job.features
    if kind == "all_to_all":
        return "Start the all-to-all with `async_op=True` and compute something independent meanwhile, or send fewer bytes."
    if "fsdp2" in has and kind == "all_gather":
        ways = [
            f"`set_modules_to_{way}_prefetch`"
            for way in ("forward", "backward")
            if f"{way}_prefetch" not in has
        ]
        prefetch = f"Gather earlier with {' and '.join(ways)}. " if ways else ""
        return f"{prefetch}If memory allows, `reshard_after_forward=False` spares the second all-gather; a larger batch hides more."
    if "fsdp1" in has and kind == "all_gather":
        return "Set `forward_prefetch=True` if it is not, or `ShardingStrategy.SHARD_GRAD_OP`; a larger batch hides more."
    if has & {"fsdp1", "fsdp2"} and kind == "reduce_scatter":
        return "Reduce less often (accumulate gradients without syncing them), or raise the batch size to hide more."
    if "ZeRO" in found and "TP" not in found:
        return "Start each reduction from a backward hook and gather with `async_op=True` (`overlap_comm` in DeepSpeed), if not yet so."
    if "DDP" in found:
        size = job.noted("settings").get("bucket_cap_mb")
        now = f" (now {size:g})" if isinstance(size, int | float) else ""
        return (
            f"Tune `bucket_cap_mb`{now}: smaller buckets start sooner. If the link is the limit, accumulate "
            "gradients under `no_sync()`, or compress them with `register_comm_hook`."
        )
    if "TP" in found:
        return "Overlap tensor-parallel collectives with their matrix products (async TP, `tp_comm_overlap`), or lower the TP degree."
    return "Start the collective with `async_op=True` as soon as its input is ready, and wait only where the result is needed."
