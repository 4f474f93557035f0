"""The marks that training frameworks leave in a trace: FSDP, DDP, Megatron, pipelines and the compiler."""

import re

from tracekit.model.vocabulary.communication import EXPERT_EXCHANGE
from tracekit.model.vocabulary.trainers import ZERO3_OPERATORS

# A file has a feature if any name in it matches.
FEATURES = {
    feature: re.compile(pattern)
    for feature, pattern in {
        "ddp": r"^DistributedDataParallel\.forward|distributed(\.ddp\.|::)reducer",
        "fsdp1": r"^FullyShardedDataParallel\.",
        "fsdp2": r"^FSDP::|::chunk_cat_cuda_kernel",  # in a CUDA graph, only its kernel shows it
        "dtensor": r"^PythonSubclass$|^Redistribute",
        "zero": r"ZeroRedundancyOptimizer|LowLevelZero|colossalai/zero/low_level/low_level_optim\.py"
        r"|deepspeed/runtime/zero/stage_?(1_and_)?2\.py|/distrib_optimizer\.py",
        "torch_zero": r"ZeroRedundancyOptimizer",
        "zero3": rf"deepspeed/runtime/zero/(stage3|partitioned_param_coordinator)\.py|{ZERO3_OPERATORS}",
        "megatron_tp": r"(Model|Sequence)ParallelRegion|^LinearWithGradAccumulationAndAsyncCommunication",
        "experts": rf"{EXPERT_EXCHANGE}|(?i:(?<![a-z])moe|expert|grouped_mm|grouped_gemm)",
        "compiled": r"^(Torch-Compiled Region|CompiledFunction|triton_(poi|red|per|tem)_)",
        "recompiles": r"\(dynamo_timed\)$",
        "graphs": r"^(cuda|cu|hip)GraphLaunch",
        "loader_workers": r"_MultiProcessingDataLoaderIter",
        "loader_in_process": r"_SingleProcessDataLoaderIter",
        "pageable_upload": r"^Memcpy HtoD \(Pageable",
        "async_checkpoint": r"async_save",
    }.items()
}
# Which of torch.optim's optimizers take `fused=True`, and which only `foreach=True`. Adagrad's fused kernel
# runs only on the CPU in older releases. Each name is also a feature.
TAKES_FUSED = ("AdamW", "Adam", "SGD")
TAKES_FOREACH = ("Adadelta", "Adafactor", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")
FEATURES |= {name: re.compile(rf"^Optimizer\.step#{name}\.step") for name in TAKES_FUSED + TAKES_FOREACH}
# Features that count only if the name occurs inside the optimizer's step.
OPTIMIZER_FEATURES = {
    "foreach": re.compile(r"^aten::_foreach_"),
    "fused": re.compile(r"^aten::_fused_|^Optimizer\.step#Fused|^Torch-Compiled Region"),
}
# Features that count only if the span starts a collective. FSDP opens these even if it prefetches nothing.
PREFETCH_FEATURES = {
    "forward_prefetch": re.compile(r"^FSDP::forward_prefetch"),
    "backward_prefetch": re.compile(r"^FSDP::backward_prefetch"),
}

# Spans around one pipeline stage's work on one microbatch. The best come first: those of `tracekit collect`
# cover the compute alone, and name the stage.
MICROBATCH_SPANS = (
    re.compile(
        r"^tracekit::pp (?P<action>[FBIW]) stage=(?P<stage>\d{1,6}) microbatch=(?P<microbatch>\d{1,6})"
    ),
    re.compile(r"^PP:(?P<stage>\d{1,6})(?P<action>[FBIW])(?P<microbatch>\d{1,6})$"),
    re.compile(r"^(?P<action>[FB])(?:orward|ackward) (?P<microbatch>\d{1,6})$"),
)

# A module with several parameter groups gets the size of each one's process group as a suffix.
_FSDP_MODULE = re.compile(r"^FSDP::\w+ (?:\((.*)\)|for (.*?))(?: \[pg=\d+\])?$")
_NOTED_PEER = re.compile(r"^tracekit::p2p \w+ .*peer=(\d{1,9})")
_SCHEDULE_PREFIX = re.compile(r"^_?Schedule")


def fsdp_module(name: str) -> str:
    """`layers.3` for `FSDP::all_gather (layers.3)`; '' if the span names no module."""
    found = _FSDP_MODULE.match(name)
    module = (found.group(1) or found.group(2) or "") if found else ""
    return "" if module == "None" else module  # some spans spell the root's missing name so


def is_ddp_forward(name: str) -> bool:
    return name == "DistributedDataParallel.forward"


def noted_peer(name: str) -> int:
    """The global rank that `tracekit collect` wrote into its span around a send or a receive, or -1."""
    found = _NOTED_PEER.match(name)
    return int(found.group(1)) if found else -1


def schedule_name(class_name: str) -> str:
    """`1F1B` for PyTorch's class `Schedule1F1B`."""
    return _SCHEDULE_PREFIX.sub("", class_name)


def splits_backward(schedule: str) -> bool:
    """Whether a pipeline schedule computes the gradients of inputs and of weights at different times."""
    return "ZeroBubble" in schedule
