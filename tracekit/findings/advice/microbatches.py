"""Fewer and larger microbatches, for costs that each microbatch pays again. The global batch stays."""

from tracekit.findings.advice.memory import if_it_fits
from tracekit.findings.remedy import Remedy
from tracekit.job.comm.stages import pipelined
from tracekit.job.frameworks import whole_number
from tracekit.job.job import Job
from tracekit.job.layout.layout import layout
from tracekit.job.peak_memory import fit
from tracekit.model.demand import Demand
from tracekit.model.vocabulary.trainers import Framework

_IF_ACCUMULATING = (
    "If the job accumulates gradients, use fewer and larger microbatches, as far as memory allows."
)
_FEWER = "Use fewer and larger microbatches, if memory allows:"
FEWER_MICROBATCHES = Remedy(
    _IF_ACCUMULATING,
    {
        Framework.HF_TRAINER: f"{_FEWER} divide `gradient_accumulation_steps` by {{factor}}, and multiply "
        "`per_device_train_batch_size` by {factor}.",
        Framework.LIGHTNING: f"{_FEWER} divide `accumulate_grad_batches` by {{factor}}, and multiply the "
        "loader's `batch_size` by {factor}.",
        Framework.ACCELERATE: f"{_FEWER} divide `gradient_accumulation_steps` by {{factor}}, and multiply "
        "the loader's `batch_size` by {factor}.",
        Framework.MEGATRON: f"{_FEWER} multiply `--micro-batch-size` by {{factor}}.",
        Framework.DEEPSPEED: f"{_FEWER} divide `gradient_accumulation_steps` by {{factor}}, and multiply "
        "`train_micro_batch_size_per_gpu` and the loader's `batch_size` by {factor}.",
    },
)
_SMALL_PRIMES = (2, 3, 5, 7)


def fewer_microbatches(job: Job) -> str:
    """'' for a job that is known not to accumulate, and for a pipeline, whose bubble would grow."""
    steps = _accumulation_steps(job)
    if steps == 1 or pipelined(job):
        return ""
    if not steps:
        return "" if (twice := fit(job, Demand(batch_scale=2))) and twice.overflows else _IF_ACCUMULATING
    factor = next((prime for prime in _SMALL_PRIMES if steps % prime == 0), steps)
    return if_it_fits(job, FEWER_MICROBATCHES.for_job(job, factor=factor), Demand(batch_scale=factor))


def _accumulation_steps(job: Job) -> int:
    """0 if it is unknown."""
    framework = FEWER_MICROBATCHES.framework_of(job)
    if framework is None:
        return 0
    if framework == Framework.LIGHTNING:
        return whole_number(job, framework, "accumulate_grad_batches")
    if framework == Framework.MEGATRON:
        ranks = max(layout(job).get(kind, 1) for kind in ("DP", "ZeRO", "FSDP", "HSDP"))
        at_once = whole_number(job, framework, "micro_batch_size") * ranks
        return whole_number(job, framework, "global_batch_size") // at_once if at_once else 0
    return whole_number(job, framework, "gradient_accumulation_steps")
