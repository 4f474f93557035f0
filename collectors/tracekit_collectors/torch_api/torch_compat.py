"""Every private name of torch that the collectors use, and what differs between its versions.

These can change in any release of torch. When one does, this is the only file to mend.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import torch

# Private functions that `hooks` wraps, by name.
PREPARE_TRACE = "_prepare_trace"  # of torch.autograd.profiler.profile
START_TRACE = "_start_trace"  # of torch.autograd.profiler.profile
SET_DEFAULT_GROUP = "_update_default_pg"  # of torch.distributed.distributed_c10d
CREATE_GROUP = "_new_process_group_helper"  # of torch.distributed.distributed_c10d


# torch.compile

_eval_frame: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
_compiler_state = getattr(getattr(torch, "_guards", None), "_TLS", threading.local())

# These two are torch's own functions: Dynamo would try to compile a Python function of ours around them.
set_eval_frame = getattr(_eval_frame, "set_eval_frame", lambda callback: None)
is_being_traced = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", lambda: False)


def never_compile(code: CodeType) -> None:
    """Has torch.compile run this code as it is, and treat the functions that it calls as usual."""
    if hasattr(_eval_frame, "set_code_exec_strategy"):
        action = _eval_frame._FrameAction
        _eval_frame.set_code_exec_strategy(code, _eval_frame._FrameExecStrategy(action.SKIP, action.DEFAULT))
    elif hasattr(_eval_frame, "skip_code"):
        _eval_frame.skip_code(code)


def compiler_is_deriving_a_graph() -> bool:
    """As `TracingContext.try_get`, which raises and catches an error on a thread that never compiled."""
    return _compiler_state.__dict__.get("tracing_context") is not None


def compilations() -> int:
    """How many graphs torch.compile has compiled in this process."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def compile_seconds() -> float:
    """How long torch.compile has taken so far, for forward and backward graphs. 0 before torch 2.6."""
    spent_ns = getattr(sys.modules.get("torch._dynamo.utils"), "cumulative_time_spent_ns", {})
    return float(spent_ns.get("entire_frame_compile", 0) + spent_ns.get("entire_backward_compile", 0)) / 1e9


def is_compiled(module: Any) -> bool:
    """By `module.compile()`, `torch.compile(module)`, or `torch.compile` of its `forward`."""
    by_method = getattr(module, "_compiled_call_impl", None) is not None
    return by_method or hasattr(module, "_orig_mod") or hasattr(module.forward, "_torchdynamo_orig_callable")


def wrap_calls(module: Any, wrap: Callable[[Any], Any]) -> None:
    """Puts `wrap(call)` where `module.compile()` puts its result, which copies and pickles leave out."""
    module._compiled_call_impl = wrap(module._compiled_call_impl or module._call_impl)


# CUDA


def tf32_is_allowed() -> tuple[bool, bool]:
    """In matrix products, and in convolutions. `allow_tf32` raises once a job has set `fp32_precision`."""
    products, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if hasattr(torch.backends, "fp32_precision"):  # from torch 2.9
        return products.fp32_precision == "tf32", cudnn.conv.fp32_precision == "tf32"
    return products.allow_tf32, cudnn.allow_tf32


def has_cuda_context(gpu: int) -> bool:
    """Asks the driver, and creates no context."""
    return bool(torch._C._cuda_hasPrimaryContext(gpu))


# Autograd, optimizers and checkpoints


def patchable_engine_class() -> type:
    """The class whose `run_backward` every backward pass goes through, made so that it can be wrapped.

    Megatron calls the engine directly, and not through `torch.autograd.backward`. The engine's own class
    is immutable, but its instances have no state, so one of a subclass can take its place.
    """
    variable = torch.autograd.Variable
    subclass = type("ImperativeEngine", (type(variable._execution_engine),), {})
    variable._execution_engine = subclass()
    return subclass


NO_BACKWARD = -1
backward_id: Callable[[], int] = torch._C._current_graph_task_id


def inside_backward() -> bool:
    """Whether the autograd engine is running this code, as in a hook or a custom function's backward."""
    return backward_id() != NO_BACKWARD


def optimizer_is_built(optimizer: Any) -> bool:
    """False for a subclass that never calls `Optimizer.__init__`, or has not called it yet."""
    return "_optimizer_step_pre_hooks" in vars(optimizer)


def weight_updates(optimizer: Any) -> int:
    """How often its parameters have been changed in place. Reading that does not touch the device."""
    with outside_modes():
        return sum(weight._version for group in optimizer.param_groups for weight in group["params"])


def saves_in_legacy_format(save_kwargs: dict[str, Any]) -> bool:
    return save_kwargs.get("_use_new_zipfile_serialization") is False


# The profiler


def profiler_is_recording() -> bool:
    """False while a profiler only warms up."""
    return bool(torch.autograd._profiler_enabled())


def sync_events_config() -> Any:
    """The profiler's `experimental_config` that records which stream and event each CUDA wait is for."""
    return torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events=True)


def skip_event_parsing(autograd_profiler: Any) -> None:
    """Older versions turn every event into a Python object on stopping: slow, and only needed for tables."""
    autograd_profiler._parse_kineto_results = lambda *args, **kwargs: []


def stop_recording_operators() -> None:
    torch.autograd._enable_record_function(False)


@contextmanager
def operators_unrecorded() -> Iterator[None]:
    """Within the block, a profiler that is recording does not see this thread's operators."""
    torch.autograd._enable_record_function(False)
    try:
        yield
    finally:
        torch.autograd._enable_record_function(True)


@contextmanager
def outside_modes() -> Iterator[None]:
    """Within the block, the script's function and dispatch modes do not see our operators."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def open_span(name: str) -> Callable[..., None]:
    """Opens a span in the running profiler, and returns the function that closes it."""
    native = torch._C._autograd
    if hasattr(native, "_record_function_with_args_enter"):  # Cheaper, and unseen by dispatch modes.
        handle = native._record_function_with_args_enter(name)
        return lambda *_: native._record_function_with_args_exit(handle)
    span = torch.autograd.profiler.record_function(name).__enter__()
    return lambda *_: span.__exit__(None, None, None)


def end_annotation(annotation: Any) -> None:
    """Ends the span of a `record_function` block before the block ends. Ending one twice does nothing."""
    if annotation.run_callbacks_on_exit and annotation.record is not None:
        with torch._C.DisableTorchFunctionSubclass():
            torch.ops.profiler._record_function_exit._RecordFunction(annotation.record)


# torch.distributed


def default_store() -> Any:
    return torch.distributed.distributed_c10d._get_default_store()


def unused_parameter_bytes(ddp_model: Any) -> int | None:
    """What DDP's search found in a recent step; None before it has searched."""
    found: int | None = ddp_model._get_ddp_logging_data().get("unused_parameter_size")
    return found


def group_names() -> dict[Any, str]:
    """torch's own mapping from each process group to its name. Copy it before iterating."""
    world = getattr(getattr(torch.distributed, "distributed_c10d", None), "_world", None)
    return getattr(world, "pg_names", {})


def mesh_group_names(mesh: Any) -> list[str]:
    """The name of the process group of each dimension of a DeviceMesh."""
    names = getattr(mesh, "_dim_group_names", None)
    if names is None:
        return [info[-1] for info in getattr(mesh, "_dim_group_infos", ())]
    return list(names)


def pipeline_stage_class() -> Any:
    return getattr(sys.modules.get("torch.distributed.pipelining.stage"), "_PipelineStageBase", None)


def pipeline_stages(schedule: Any) -> list[Any]:
    """The stages that this rank runs."""
    return getattr(schedule, "_stages", None) or [getattr(schedule, "_stage", None)]


def pipeline_microbatches(schedule: Any) -> int | None:
    return getattr(schedule, "_n_microbatches", None)


# The step log and the watchdog

MODULE_CALL = "_call_impl"  # the function that runs a module's forward


def loader_iterator_class() -> Any:
    return getattr(torch.utils.data.dataloader, "_BaseDataLoaderIter", None)


# In `worker_signal_handling`. A worker calls the first, and its loader the others.
WORKER_BEGINS, WORKERS_STARTED, WORKERS_ENDED = (
    "_set_worker_signal_handlers",
    "_set_worker_pids",
    "_remove_worker_pids",
)


def loader_file() -> str:
    return str(torch.utils.data.dataloader.__file__)


def worker_signal_handling() -> Any:
    return sys.modules.get("torch.utils.data._utils.signal_handling")


def frames_of_fetch(stack: list[FrameType]) -> list[FrameType]:
    """The part of a worker's stack, innermost first, that makes a batch. Empty while it waits for a task."""
    names = [frame.f_code.co_name for frame in stack]
    depth = names.index("_worker_loop") if "_worker_loop" in names else 0
    return stack[:depth] if depth and names[depth - 1] == "fetch" else []


def _recorder_functions(suffix: str) -> dict[str, Any]:
    """The flight recorder's dump function for each backend that this build of torch has one for."""
    c10d = getattr(torch._C, "_distributed_c10d", None)
    names = {"gloo": "_dump_fr_trace", "nccl": "_dump_nccl_trace", "xccl": "_dump_xccl_trace"}
    return {
        backend: getattr(c10d, name + suffix)
        for backend, name in names.items()
        if hasattr(c10d, name + suffix)
    }


def collective_counters() -> tuple[bytes, ...]:
    """Changes whenever a collective is enqueued or completes. It lists no entries, so it asks no device."""
    return tuple(dump(includeCollectives=False) for dump in _recorder_functions("_json").values())


def flight_recorder_dumps() -> dict[str, bytes]:
    """As pickles, which alone hold the stack of each call.

    To name the frames, torch imports its compiler. That takes seconds and may race with the job's own
    imports, so the stacks are left out unless the compiler is there already.
    """
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return {}
    with_stacks = "_inductor" in vars(torch)
    return {
        backend: dump(includeStackTraces=with_stacks) for backend, dump in _recorder_functions("").items()
    }


# What `tuning` replaces

LOADER_RESTARTS = "_reset"  # of the loader's iterator


def loader_fetchers() -> tuple[Any, Any]:
    """The classes that make a batch, in a worker or not: by its indices, and from an IterableDataset."""
    fetch = torch.utils.data._utils.fetch
    return fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher


def fsdp2_module() -> str:
    """The one from which scripts import `fully_shard`."""
    is_public = torch.__version__ >= "2.6"  # It compares as a version.
    return "torch.distributed.fsdp" if is_public else "torch.distributed._composable.fsdp"


def map_tensors(function: Callable[[Any], Any], nested: Any) -> Any:
    return torch.utils._pytree.tree_map_only(torch.Tensor, function, nested)
