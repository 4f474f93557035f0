"""Every place where we touch torch. The hooks are set once per process, and report to the current session."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tracekit_collectors import calls, process
from tracekit_collectors.ending import stopping
from tracekit_collectors.plugins import registry as plugins
from tracekit_collectors.process import current, optional
from tracekit_collectors.protocol.options import Options
from tracekit_collectors.recording import failures, loader_workers, settings, transfers
from tracekit_collectors.recording.growth import overrun
from tracekit_collectors.recording.spans import recording
from tracekit_collectors.runtime import signals
from tracekit_collectors.runtime.imports import when_imported
from tracekit_collectors.session import Session
from tracekit_collectors.steps.step_rules import awaits_zero_grad
from tracekit_collectors.torch_api import cuda_graphs, distributed, torch_compat
from tracekit_collectors.torch_api.patching import (
    afterwards,
    argument,
    failure_handlers,
    patch,
    patch_native,
    shielded,
)


def start(options: Options, staging: str, *, late: bool = False) -> None:
    """`late`: the script has been running without us, and may have built things that we need to know."""
    signals.install()
    signals.uninterrupted(_start, options, staging, late)


def _start(options: Options, staging: str, late: bool) -> None:
    if not failure_handlers:
        _install()
        failure_handlers.append(process.failed)
    loader_workers.enable(options.lines)
    overrun.keep_reserve()
    if options.step_on.startswith("forward"):
        patch(torch.nn.Module, "__call__", calls.module_call)
    if late and (outer := current()):
        outer.status.fields["handed_over"] = True
        outer.register()
    session = process.renew(options, staging)
    if late:
        shielded(_catch_up, session)
        if options.stop and distributed.initialized():
            shielded(session.register)  # Even a rank that never steps has to hear of the stop.


def stop(*, failed: bool) -> None:
    """The end of a `tracekit.profile` block."""
    for stopper in stopping.under_way:
        stopper.lift_deadline()
    if failed:
        shielded(optional("the exception", failures.unwinding))
    if session := current():
        shielded(partial(session.finish, ending=failed))


def step_by_hand() -> None:
    if session := current():
        shielded(session.step_by_hand)


def _install() -> None:
    profiler = torch.autograd.profiler.profile
    if not all(hasattr(profiler, name) for name in (torch_compat.PREPARE_TRACE, torch_compat.START_TRACE)):
        raise RuntimeError(f"we cannot see torch {torch.__version__} start a profiler, and two at once crash")
    atexit.register(shielded, process.exiting)
    patch(os, "_exit", process.exiting_at_once)  # How forked workers leave, without atexit.
    patch(sys, "exit", optional("the exit", process.exit_called))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=process.before_fork,
            after_in_parent=process.after_fork,
            after_in_child=partial(shielded, process.forked),
        )
    patch(_signal, "signal", process.handler_changes)  # `signal.signal` calls it, however that was imported.
    patch(signal, "set_wakeup_fd", process.wakeup_changes)

    patch(profiler, torch_compat.PREPARE_TRACE, _script_prepares)
    patch(profiler, torch_compat.START_TRACE, _script_records)
    patch(profiler, "__exit__", _script_stops)
    patch(profiler, "export_chrome_trace", _script_exports)
    others = [getattr(torch.autograd.profiler, name, None) for name in ("emit_nvtx", "emit_itt")]
    for other in others:
        _give_way_to(other)

    for name in ("__init__", "__setstate__"):
        patch(torch.optim.Optimizer, name, afterwards(calls.optimizer_built))
    for owner in (torch.optim.Optimizer, torch.nn.Module):
        patch(owner, "zero_grad", calls.zero_grad, gate=awaits_zero_grad)
    patch(getattr(torch.amp, "GradScaler", None), "step", calls.scaler_step)
    patch(torch_compat.patchable_engine_class(), "run_backward", calls.backward)
    _install_cuda_graphs()
    patch(torch.utils.data.DataLoader, "__iter__", calls.loader_started)
    patch(torch_compat.loader_iterator_class(), "__next__", calls.next_batch)
    _install_loader_workers()
    patch(torch.nn.Module, "eval", calls.evaluation_began)
    ddp_built = optional("DDP's settings", afterwards(settings.ddp_built))
    patch(torch.nn.parallel.DistributedDataParallel, "__init__", ddp_built)
    patch(torch.serialization, "save", calls.torch_save, torch)

    installers: dict[str, Callable[[Any], None]] = {
        "subprocess": _install_polling,
        "multiprocessing.popen_fork": _install_polling,
        "torch.autograd.profiler_legacy": lambda module: _give_way_to(getattr(module, "profile", None)),
        "torch.distributed.distributed_c10d": _install_c10d,
        "torch.distributed.device_mesh": _install_mesh,
        "torch.distributed.checkpoint.state_dict_saver": _install_checkpoint,
        "torch.distributed.checkpoint.state_dict": _install_state_gathering,
        "safetensors.torch": _install_checkpoint,
        "torch.distributed.pipelining": _install_pipelining,
        "transformer_engine.pytorch.graph": _install_graphed_callables,
        **plugins.INSTALLERS,
    }
    for module, install in installers.items():
        when_imported(module, partial(shielded, optional(f"the calls of {module}", install)))


def _install_polling(module: Any) -> None:
    patch(module.Popen, "poll", optional("how a rank ended", afterwards(process.child_polled)))


def _install_loader_workers() -> None:
    module = torch_compat.worker_signal_handling()
    for name, hook in (
        (torch_compat.WORKER_BEGINS, loader_workers.worker_began),
        (torch_compat.WORKERS_STARTED, loader_workers.workers_started),
        (torch_compat.WORKERS_ENDED, loader_workers.workers_ended),
    ):
        patch(module, name, optional("the loader's workers", hook))


def _install_cuda_graphs() -> None:
    graph = torch.cuda.CUDAGraph
    patch(graph, "capture_begin", afterwards(cuda_graphs.capture_began))
    patch(graph, "capture_end", cuda_graphs.capture_ends)
    patch(graph, "replay", calls.graph_replay, gate=cuda_graphs.calls_by_graph)
    _install_graphed_callables(torch.cuda.graphs)


def _install_graphed_callables(module: Any) -> None:
    patch(module, "make_graphed_callables", calls.graphing_callables, sys.modules.get(module.__package__))


def _give_way_to(profiler: Any) -> None:
    patch(profiler, "__enter__", _script_prepares)
    patch(profiler, "__exit__", _script_stops)


def _install_c10d(c10d: Any) -> None:
    patch(c10d, torch_compat.SET_DEFAULT_GROUP, process.default_group_changes)
    for name in (torch_compat.CREATE_GROUP, "split_group"):
        patch(c10d, name, optional("the groups' threads", distributed.creating_group), torch.distributed)
    patch(
        c10d, "destroy_process_group", stopping.destroying_group, torch.distributed, gate=stopping.under_way
    )
    patch_native(getattr(c10d, "Work", None), "wait", calls.wait, recording)
    for direction, peer_name in (("send", "dstRank"), ("recv", "srcRank")):
        on_call, on_result = (
            optional("sends and receives", partial(hook, direction, peer_name))
            for hook in (calls.p2p, transfers.post)
        )
        patch_native(c10d.ProcessGroup, direction, on_call, recording, on_result)


def _install_mesh(module: Any) -> None:
    patch(module.DeviceMesh, "__init__", optional("the mesh", afterwards(distributed.mesh_built)))


def _install_checkpoint(module: Any) -> None:
    for name in ("save", "async_save", "save_state_dict", "save_file"):
        patch(module, name, calls.checkpoint, sys.modules.get(module.__package__))


def _install_state_gathering(module: Any) -> None:
    """Gathering a sharded model's state often takes longer than writing it."""
    for name in ("get_state_dict", "get_model_state_dict", "get_optimizer_state_dict"):
        patch(module, name, calls.checkpoint)


def _install_pipelining(package: Any) -> None:
    for name in ("PipelineScheduleSingle", "PipelineScheduleMulti"):
        patch(getattr(getattr(package, "schedules", None), name, None), "step", calls.schedule_step)
    stage = torch_compat.pipeline_stage_class()
    for method, action, id_name in (
        ("forward_one_chunk", "F", "fwd_chunk_id"),
        ("backward_one_chunk", "B", "bwd_chunk_id"),
        ("backward_weight_one_chunk", "W", "bwd_chunk_id"),
    ):
        patch(stage, method, optional("microbatches", partial(calls.chunk, action, id_name)), gate=recording)


def _catch_up(session: Session) -> None:
    mesh = getattr(sys.modules.get("torch.distributed.device_mesh"), "DeviceMesh", None)
    profiler = torch.autograd.profiler.profile
    for thing in gc.get_objects():
        kind = type(thing)  # isinstance would wake lazy proxies.
        if torch.optim.Optimizer in kind.__mro__ and torch_compat.optimizer_is_built(thing):
            calls.optimizer_built(thing)
        elif torch.nn.parallel.DistributedDataParallel in kind.__mro__:
            settings.ddp_built(thing)
        elif torch.utils.data.DataLoader in kind.__mro__:
            settings.loader_used(thing)
        elif torch.cuda.CUDAGraph in kind.__mro__:
            cuda_graphs.graphs.add(thing)
        elif mesh in kind.__mro__:
            distributed.mesh_built(thing)
        elif kind is profiler and getattr(thing, "entered", False) and thing.kineto_results is None:
            session.adopter.live.add(thing)


def _watching(profiler: Any) -> Session | None:
    """The session, if this profiler is the script's and not ours."""
    session = current()
    if session is None or not getattr(profiler, "enabled", True):
        return None
    return None if session.window is not None and session.window.owns(profiler) else session


def _script_prepares(args: Any, kwargs: Any) -> None:
    if session := _watching(args[0]):
        session.script_prepares(args[0])


def _script_records(args: Any, kwargs: Any) -> None:
    if session := _watching(args[0]):
        session.script_records()


def _script_stops(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    session = _watching(args[0])
    return None if session is None else lambda _: session.script_stopped(args[0])


def _script_exports(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    session, path = _watching(args[0]), argument(args, kwargs, 1, "path")
    if session is None:
        return None
    return lambda returned: session.script_exported(args[0], path) if returned else None
