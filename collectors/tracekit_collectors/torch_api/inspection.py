"""The private names of torch that only the inspected steps use. `torch_compat` has the others."""

from __future__ import annotations

from types import CodeType
from typing import Any

import torch

from tracekit_collectors.torch_api.torch_compat import MODULE_CALL

_eval_frame: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)

LOG_LEVEL = "FLAGS_caffe2_log_level"  # a variable of libc10
# Functions that the tracer knows by the end of their file's path and their name.
RUNS_BACKWARD = ("torch/autograd/graph.py", "_engine_run_backward")
RUNS_COMPILED_GRAPH = ("torch/_inductor/output_code.py", "__call__")
COMPILES = ("torch/_dynamo/convert_frame.py", "_compile")
RUNS_MODULE = ("torch/nn/modules/module.py", MODULE_CALL)


def add_execution_trace(path: str) -> bool:
    """Also True, with no file made, if there is an observer already."""
    return bool(torch._C._profiler._add_execution_trace_observer(path))


def switch_execution_trace(*, on: bool) -> None:
    native = torch._C._profiler
    (native._enable_execution_trace_observer if on else native._disable_execution_trace_observer)()


def remove_execution_trace() -> None:
    torch._C._profiler._remove_execution_trace_observer()


def start_allocation_profiler() -> None:
    native = torch._C._profiler
    try:
        extras = native._ExperimentalConfig(trace_only=True)
    except TypeError:  # It only spares Python's objects for the events, and is new.
        extras = native._ExperimentalConfig()
    # The flags are for shapes, memory, stacks, FLOPs and modules.
    config = native.ProfilerConfig(native.ProfilerState.KINETO, False, True, False, False, False, extras)
    activities = {native.ProfilerActivity.CPU}
    scopes = {native.RecordScope.USER_SCOPE, native.RecordScope.BACKWARD_FUNCTION}
    torch._C._autograd._prepare_profiler(config, activities)
    torch._C._autograd._enable_profiler(config, activities, scopes)


def stop_allocation_profiler() -> Any:
    return torch._C._autograd._disable_profiler()


def drop_profiler_state() -> None:
    """Takes any profiler off this thread, without a word to Kineto, which does not survive a fork."""
    native: Any = torch._C._autograd
    native._disable_profiler_legacy(native._ProfilerDisableOptions(True, False))  # Clean up; gather nothing.


def mark(name: str, *arguments: Any) -> None:
    """An empty span with numbers or tensors as its arguments."""
    native = torch._C._autograd
    native._record_function_with_args_exit(native._record_function_with_args_enter(name, *arguments))


def never_compile_within(code: CodeType) -> None:
    """As `never_compile`, and for all that the code calls."""
    skip = _eval_frame._FrameAction.SKIP
    _eval_frame.set_code_exec_strategy(code, _eval_frame._FrameExecStrategy(skip, skip))


def can_skip_compiling_within() -> bool:
    return hasattr(_eval_frame, "set_code_exec_strategy")


def has_own_memory(tensor: Any) -> bool:
    """False for sparse, nested, meta and vmapped tensors, and for wrappers such as DTensor."""
    return bool(
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and torch._C._has_storage(tensor)
        and not (
            tensor.is_nested or tensor.is_meta or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        )
        and not torch._is_functional_tensor(tensor)
    )


def local_part(tensor: Any) -> Any:
    """A DTensor's own shard; any other tensor as it is."""
    return tensor._local_tensor if type(tensor).__name__ == "DTensor" else tensor


def plain_parts(tensor: Any) -> list[Any]:
    """The tensors that hold its memory: itself, a DTensor's shard, or a quantised tensor's parts."""
    if has_own_memory(tensor):
        return [tensor]
    names = tensor.__tensor_flatten__()[0] if hasattr(type(tensor), "__tensor_flatten__") else ()
    inner = (getattr(tensor, name) for name in names)
    return [part for one in inner if issubclass(type(one), torch.Tensor) for part in plain_parts(one)]


def address_of(tensor: Any) -> int:
    """Of its storage. `data_ptr` would copy a tensor that is copied on write."""
    read = getattr(torch._C, "_data_address", None)
    return int(read(tensor) if read else tensor.untyped_storage().data_ptr())


def reduced_parameters(ddp_model: Any) -> list[Any]:
    """Those that have a place in DDP's buckets."""
    return [one for one in getattr(ddp_model, "_module_parameters", ()) if one.requires_grad]


def module_is_built(module: Any) -> bool:
    return "_modules" in object.__getattribute__(module, "__dict__")


def inside_function_transform() -> bool:
    return torch._C._functorch.peek_interpreter_stack() is not None


def attributes_of(module: Any) -> list[dict[str, Any]]:
    """Where an `nn.Module` keeps its attributes."""
    own = vars(module)
    return [own, *(own.get(name, {}) for name in ("_parameters", "_buffers", "_modules"))]
