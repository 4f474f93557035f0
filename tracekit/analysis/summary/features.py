"""Which libraries and settings one file shows to be in use. Layout and advice are drawn from these."""

import re

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.terms import Owner

_BY_NAME = {
    "ddp": r"^DistributedDataParallel\.forward|distributed(\.ddp\.|::)reducer",
    "fsdp1": r"^FullyShardedDataParallel\.",
    "fsdp2": r"^FSDP::",
    "forward_prefetch": r"^FSDP::forward_prefetch",
    "backward_prefetch": r"^FSDP::backward_prefetch|_pre_backward_prefetch",
    "dtensor": r"^PythonSubclass$|^Redistribute",
    "zero": r"ZeroRedundancyOptimizer|LowLevelZero|deepspeed/runtime/zero/|/distrib_optimizer\.py",
    "megatron_tp": r"(Model|Sequence)ParallelRegion|^LinearWithGradAccumulationAndAsyncCommunication",
    "experts": r"deep_ep::|(?i:(?<![a-z])moe|expert|grouped_mm|grouped_gemm)",
    "compiled": r"^(Torch-Compiled Region|CompiledFunction|triton_(poi|red|per|tem)_)",
    "recompiles": r"\(dynamo_timed\)$",
    "graphs": r"^(cuda|cu|hip)GraphLaunch",
    "loader_workers": r"_MultiProcessingDataLoaderIter",
    "loader_in_process": r"_SingleProcessDataLoaderIter",
    "pageable_upload": r"^Memcpy HtoD \(Pageable",
    "async_checkpoint": r"async_save",
}
_IN_OPTIMIZER = {
    "foreach": r"^aten::_foreach_",
    "fused": r"^aten::_fused_|^Optimizer\.step#Fused|^Torch-Compiled Region",
}
_PATTERNS = {feature: re.compile(pattern) for feature, pattern in _BY_NAME.items()}


def features(activity: Activity) -> frozenset[str]:
    calls, names = activity.calls, activity.names
    found = {feature for feature, pattern in _PATTERNS.items() if any(map(pattern.search, names))}
    in_optimizer = [
        names[name] for name in np.unique(calls.paths.name[calls.scope == Owner.OPTIMIZER]).tolist()
    ]
    found |= {
        key
        for key, pattern in _IN_OPTIMIZER.items()
        if any(re.search(pattern, name) for name in in_optimizer)
    }
    if len(activity.trace.frames):
        found.add("stacks")
    if any("Input Dims" in args for args in activity.trace.args):
        found.add("shapes")
    return frozenset(found)
