"""Fixes for a host that launches too slowly, waits for the GPU, or compiles again."""

from tracekit.findings.advice.microbatches import fewer_microbatches
from tracekit.findings.remedy import Remedy, sentences
from tracekit.job.job import Job
from tracekit.job.layout.recorded import zero_stage
from tracekit.model.terms import Mode
from tracekit.model.vocabulary.trainers import Framework
from tracekit.tables.host.launches import graphed_share

# Of the kernels. Even a step that is one graph launches a few kernels to fill its inputs.
_WHOLE_STEP_GRAPHED = 0.85
SHARED_GPU = "Check with `nvidia-smi` that no other process shares the GPU."
_OWN_SYNCS = "In your own code, call `.item()` or `.cpu()` only when you log."
FEWER_SYNCS = Remedy(
    "Keep values on the GPU: add them up in a tensor, and call `.item()` or `.cpu()` only when you log.",
    {
        Framework.HF_TRAINER: f"Raise `logging_steps`. {_OWN_SYNCS}",
        Framework.LIGHTNING: "Give `self.log` tensors and not the result of `.item()`, and raise "
        "`log_every_n_steps`.",
    },
)
SKIP_LOSS_CHECK = Remedy(
    "",
    {
        Framework.HF_TRAINER: "Set `logging_nan_inf_filter=False`, which stops the Trainer from reading each "
        "loss."
    },
    done_if={Framework.HF_TRAINER: ("logging_nan_inf_filter", False)},
)
COMPILE = Remedy(
    "Compile the model with `torch.compile`, which runs fewer, larger operators.",
    {
        Framework.HF_TRAINER: "Compile the model with `TrainingArguments(torch_compile=True)`.",
        Framework.DEEPSPEED: "Compile the model with `engine.compile()`, which runs fewer, larger operators.",
    },
    caution="Rounding can then differ slightly.",
    sets={"compile": "default"},
)
CUDA_GRAPHS = Remedy(
    'Launch the step as CUDA graphs with `torch.compile(mode="{compile}")`.',
    {
        Framework.HF_TRAINER: 'Launch the step as CUDA graphs with `torch_compile_mode="{compile}"`.',
        Framework.MEGATRON: "Launch the layers as CUDA graphs with `--cuda-graph-impl local`.",
        Framework.TORCHTITAN: "Launch the step as CUDA graphs with `training.disable_cuda_graphs=False`.",
    },
    caution="Graphs need fixed shapes and take more GPU memory, and rounding can differ slightly.",
    sets={"compile": "reduce-overhead"},
)
_PARTLY_GRAPHED = "CUDA graphs launch only {share} of the kernels"
_FIND_BREAKS = f"{_PARTLY_GRAPHED}. Run with `TORCH_LOGS=graph_breaks,perf_hints` to see what stays outside."
GRAPH_THE_REST = Remedy(
    f"{_PARTLY_GRAPHED}, so capture the rest of the step too. One `torch.cuda.graph` can hold the model, the "
    "loss and an optimizer that has `capturable=True`.",
    {
        # These run the loop themselves, so their users cannot capture it.
        Framework.HF_TRAINER: _FIND_BREAKS,
        Framework.LIGHTNING: _FIND_BREAKS,
        Framework.DEEPSPEED: _FIND_BREAKS,
        Framework.MEGATRON: f"{_PARTLY_GRAPHED}. Widen their scope to whole layers, or to the whole "
        "iteration.",
        Framework.TORCHTITAN: f"{_PARTLY_GRAPHED}. Capture the update too, with "
        "`optim.enable_cuda_graph=True`.",
    },
    caution="What is captured needs fixed shapes, and must not wait for the GPU.",
)
_FEWER_OPERATORS = "Use fewer, larger operators."
_SEE_WHY = "Run with `TORCH_LOGS=recompiles` to see which guard fails. "
STABLE_GRAPHS = Remedy(
    _SEE_WHY + "If shapes change, pass `dynamic=True` to `torch.compile`, or pad batches to a few fixed "
    "sizes. If a Python number changes, pass it as a tensor.",
    {
        Framework.HF_TRAINER: _SEE_WHY + "If shapes change, pad batches to a few fixed sizes with the "
        "collator's `pad_to_multiple_of`. If a Python number changes, pass it as a tensor."
    },
)


def for_syncs(job: Job) -> str:
    pinned = "Copy to the GPU from pinned memory, with `non_blocking=True`."
    return sentences(
        SKIP_LOSS_CHECK.for_job(job),
        FEWER_SYNCS.for_job(job),
        pinned if "pageable_upload" in job.features else "",
    )


def graphs_would_help(job: Job) -> bool:
    """ZeRO-3 gathers and frees parameters from Python hooks around each module, which no graph can hold."""
    return job.mode == Mode.GPU and zero_stage(job) != 3 and graphed_share(job) < _WHOLE_STEP_GRAPHED


def fewer_launches(job: Job) -> str:
    if zero_stage(job) == 3:
        first = _FEWER_OPERATORS
    elif job.mode == Mode.CPU:
        first = _FEWER_OPERATORS if "compiled" in job.features else COMPILE.for_job(job)
    elif not graphs_would_help(job):
        first = "CUDA graphs already launch the step, so only fewer kernels help. See `--show sequences`."
    elif share := graphed_share(job):
        first = GRAPH_THE_REST.for_job(job, share=f"{share:.0%}")
    else:
        first = CUDA_GRAPHS.for_job(job)
    return sentences(first, fewer_microbatches(job))
