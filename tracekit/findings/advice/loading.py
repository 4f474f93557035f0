"""Fixes for the data loader, and for how batches are made and uploaded."""

from tracekit.findings.remedy import Remedy, now, sentences
from tracekit.job.job import Job
from tracekit.model.vocabulary.trainers import Framework

PREFETCH_MORE = Remedy(
    "",
    {
        Framework.TORCHTITAN: "Raise `dataloader.num_prefetch_microbatches`. That evens out slow "
        "reads. If reading is always slow, "
        "tokenize the data ahead of time, since the loader runs only threads."
    },
)
_WORKERS = "`DataLoader(num_workers={num_workers}, persistent_workers=True)`"
START_LOADER_WORKERS = Remedy(
    f"Load batches in the background with {_WORKERS}.",
    {
        Framework.HF_TRAINER: "Load batches in the background with "
        "`TrainingArguments(dataloader_num_workers={num_workers}, dataloader_persistent_workers=True)`.",
        Framework.MEGATRON: "Load batches in the background with `--num-workers {num_workers}`.",
        Framework.LIGHTNING: f"Load batches in the background: return {_WORKERS} from `train_dataloader()`.",
        Framework.DEEPSPEED: f"Load batches in the background with {_WORKERS}, or with "
        "`deepspeed_io(num_local_io_workers={num_workers})` if the engine builds the loader.",
    },
    caution="A stream of samples must then be split between the workers, or each of them repeats it.",
    sets={"num_workers": 4, "persistent_workers": True},
)
MORE_LOADER_WORKERS = Remedy(
    "The loader's workers cannot keep up, so raise `num_workers`{now}.",
    {
        Framework.HF_TRAINER: "The loader's workers cannot keep up, so raise `dataloader_num_workers`{now}.",
        Framework.MEGATRON: "The loader's workers cannot keep up, so raise `--num-workers`{now}.",
    },
    sets={"num_workers": ...},
)
_IF_NO_CORE_IS_FREE = "If no core is free, make each sample cheaper to read and decode instead."
PINNED_BATCHES = Remedy(
    "Also pass `pin_memory=True`, and copy batches with `non_blocking=True`.",
    {
        Framework.HF_TRAINER: "Also set `dataloader_pin_memory=True`.",
        Framework.ACCELERATE: "Also use `DataLoader(pin_memory=True)`, and give the `Accelerator` a "
        "`DataLoaderConfiguration(non_blocking=True)`.",
        Framework.LIGHTNING: "Also use `DataLoader(pin_memory=True)`.",
        Framework.MEGATRON: "",  # Its loader always pins.
    },
    sets={"pin_memory": True},
)
FEWER_WORKERS = Remedy(
    "Give the job more cores, or lower `num_workers` (now {workers}) to {num_workers}.",
    {
        Framework.HF_TRAINER: "Give the job more cores, or lower `dataloader_num_workers` "
        "(now {workers}) to {num_workers}.",
        Framework.MEGATRON: "Give the job more cores, or lower `--num-workers` "
        "(now {workers}) to {num_workers}.",
    },
    sets={"num_workers": ...},
)
PIN_UPLOADS = Remedy(
    "Upload from pinned memory: `DataLoader(pin_memory=True)`, or `tensor.pin_memory()` in the background.",
    {Framework.HF_TRAINER: "Upload from pinned memory, with `dataloader_pin_memory=True`."},
    done_if={Framework.HF_TRAINER: ("dataloader_pin_memory", True)},
    sets={"pin_memory": True},
)
BALANCE_BATCHES = Remedy(
    "Give each {unit} the same amount of work: batch by tokens and not by samples, and deal long and short "
    "sequences out evenly.",
    {
        Framework.HF_TRAINER: "Give each {unit} the same amount of work: set "
        '`train_sampling_strategy="group_by_length"` (in transformers 4, `group_by_length=True`).',
    },
    caution="That changes which samples are trained together.",
)
BALANCE_EXPERTS = Remedy(
    "If the tokens per expert differ, add or raise the router's load-balancing loss.",
    {Framework.MEGATRON: "If the tokens per expert differ, raise `--moe-aux-loss-coeff`."},
    caution="That changes what the model learns.",
)


def for_loader(job: Job, *, wanted_workers: int = 0) -> str:
    """`wanted_workers` is the number that would help, where it is known that there are cores for them."""
    settings = job.noted("settings")
    has_workers = "loader_workers" in job.features or settings.get("loader_workers")
    # Older releases of torchtitan use torch's DataLoader.
    uses_torch_loader = has_workers or "loader_in_process" in job.features or "loader_workers" in settings
    if not uses_torch_loader and (prefetch := PREFETCH_MORE.for_job(job)):
        return prefetch
    unpinned = "pageable_upload" in job.features and not settings.get("pin_memory")
    return sentences(
        _more_workers(job, wanted_workers) if has_workers else START_LOADER_WORKERS.for_job(job),
        _IF_NO_CORE_IS_FREE if has_workers and not wanted_workers else "",
        PINNED_BATCHES.for_job(job) if unpinned else "",
    )


def _more_workers(job: Job, wanted: int) -> str:
    workers = job.noted("settings").get("loader_workers")
    wanted = wanted or (2 * workers if isinstance(workers, int) else 0)
    if not wanted:
        return MORE_LOADER_WORKERS.for_job(job, now="")
    return MORE_LOADER_WORKERS.for_job(
        job, now=f"{now(job, 'loader_workers')} to {wanted}", num_workers=wanted
    )
