"""Every place where we touch torch. The hooks are set once a process, and report to the current session."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from tracekit_collectors import distributed, settings
from tracekit_collectors.imports import when_imported
from tracekit_collectors.options import Options
from tracekit_collectors.patching import afterwards, argument, failure_handlers, patch, patch_native, shielded
from tracekit_collectors.session import Session


class _Process:
    def __init__(self) -> None:
        self.installed = False
        self.session: Session | None = None
        self.inherited: list[Session] = []  # kept alive: freeing a parent's profiler is not safe
        self.trainer: threading.Thread | None = None
        self.inside: list[str] = []  # the kinds of call that the training thread is in
        self.local = threading.local()


_process = _Process()


def current() -> Session | None:
    session = _process.session
    return session if session is not None and session.active else None


def start(options: Options, staging: str, *, late: bool = False) -> None:
    """`late`: the script has been running without us, and may have built things that we need to know."""
    if not _process.installed:
        _install()
        _process.installed = True
    if options.step_on.startswith("forward"):
        patch(torch.nn.Module, "__call__", _module_call)
    if outer := current():
        outer.status.fields["handed_over"] = True
        outer.register()
    session = _renew(options, staging)
    if late:
        _catch_up(session)


def stop(*, failed: bool) -> None:
    if session := current():
        shielded(lambda: session.finish(ending=failed))


def step_by_hand() -> None:
    if session := current():
        shielded(session.step_by_hand)


def _renew(options: Options, staging: str) -> Session:
    earlier = _process.session
    if earlier is not None:
        earlier.finish(ending=False)
    settings.forget_pipeline()
    _process.session, _process.trainer, _process.inside = Session(options, staging), None, []
    if earlier is not None:
        _process.session.adopter.live = earlier.adopter.live
    return _process.session


def _install() -> None:
    profiler = torch.autograd.profiler.profile
    if not all(hasattr(profiler, name) for name in ("_prepare_trace", "_start_trace")):
        raise RuntimeError(
            f"torch {torch.__version__} hides its profiler from us, and two at once would crash"
        )
    failure_handlers.append(lambda error: _process.session.fail(error) if _process.session else None)
    atexit.register(shielded, _exiting)
    patch(os, "_exit", _exiting)  # How forked workers leave, without atexit.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: shielded(_forked))

    patch(profiler, "_prepare_trace", _script_prepares)
    patch(profiler, "_start_trace", _script_records)
    patch(profiler, "__exit__", _script_stops)
    patch(profiler, "export_chrome_trace", _script_exports)
    others = [getattr(torch.autograd.profiler, name, None) for name in ("emit_nvtx", "emit_itt")]
    for other in (*others, getattr(getattr(torch.autograd, "profiler_legacy", None), "profile", None)):
        patch(other, "__enter__", _script_prepares)
        patch(other, "__exit__", _script_stops)

    for name in ("__init__", "__setstate__"):
        patch(torch.optim.Optimizer, name, afterwards(_optimizer_built))
    for owner in (torch.optim.Optimizer, torch.nn.Module):
        patch(owner, "zero_grad", _zero_grad)
    patch(getattr(torch.amp, "GradScaler", None), "step", _scaler_step)
    if not patch(torch.autograd, "_engine_run_backward", _backward):
        patch(torch.autograd, "backward", _backward)
    patch(torch.utils.data.DataLoader, "__iter__", afterwards(settings.loader_used))
    patch(torch.nn.parallel.DistributedDataParallel, "__init__", afterwards(settings.ddp_built))
    patch(torch.serialization, "save", _torch_save, torch)

    for module, install in (
        ("torch.distributed.distributed_c10d", _install_c10d),
        ("torch.distributed.device_mesh", _install_mesh),
        ("torch.distributed.checkpoint.state_dict_saver", _install_checkpoint),
        ("safetensors.torch", _install_checkpoint),
        ("torch.distributed.pipelining", _install_pipelining),
    ):
        when_imported(module, lambda imported, install=install: shielded(install, imported))  # type: ignore[misc]


def _install_c10d(c10d: Any) -> None:
    patch(c10d, "_update_default_pg", _default_group_changes)
    for name in ("_new_process_group_helper", "split_group"):
        patch(c10d, name, distributed.creating_group, torch.distributed)
    patch_native(getattr(c10d, "Work", None), "wait", lambda *_: _span("tracekit::wait"))
    patch_native(c10d.ProcessGroup, "send", lambda args, kwargs: _p2p("send", "dstRank", args, kwargs))
    patch_native(c10d.ProcessGroup, "recv", lambda args, kwargs: _p2p("recv", "srcRank", args, kwargs))


def _install_mesh(module: Any) -> None:
    patch(module.DeviceMesh, "__init__", afterwards(distributed.mesh_built))


def _install_checkpoint(module: Any) -> None:
    for name in ("save", "async_save", "save_state_dict", "save_file"):
        patch(module, name, _checkpoint, sys.modules.get(module.__package__))


def _install_pipelining(package: Any) -> None:
    for name in ("PipelineScheduleSingle", "PipelineScheduleMulti"):
        patch(getattr(getattr(package, "schedules", None), name, None), "step", _schedule_step)
    stage = getattr(getattr(package, "stage", None), "_PipelineStageBase", None)
    patch(stage, "forward_one_chunk", lambda args, kwargs: _chunk("F", "fwd_chunk_id", args, kwargs))
    patch(stage, "backward_one_chunk", lambda args, kwargs: _chunk("B", "bwd_chunk_id", args, kwargs))
    patch(stage, "backward_weight_one_chunk", lambda args, kwargs: _chunk("W", "bwd_chunk_id", args, kwargs))


def _catch_up(session: Session) -> None:
    mesh = getattr(sys.modules.get("torch.distributed.device_mesh"), "DeviceMesh", ())
    for thing in gc.get_objects():
        kind = type(thing)  # isinstance would wake lazy proxies.
        if issubclass(kind, torch.optim.Optimizer) and "_optimizer_step_pre_hooks" in vars(thing):
            _optimizer_built(thing)
            if "step" in vars(thing):  # A learning-rate scheduler holds on to the method as it was.
                patch(thing, "step", lambda *_, optimizer=thing: _call("optimizer", optimizer))
        elif issubclass(kind, torch.nn.parallel.DistributedDataParallel):
            settings.ddp_built(thing)
        elif issubclass(kind, mesh):
            distributed.mesh_built(thing)
        elif issubclass(kind, torch.autograd.profiler.profile):
            if getattr(thing, "entered", False) and thing.kineto_results is None:
                session.adopter.live.add(thing)


# The life of the process.


def _exiting(*_: Any) -> None:
    if session := current():
        session.finish(ending=True)


class _ThreadEnd:
    """Freed by the training thread as it ends: the last chance to stop a profiler that it started."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def __del__(self) -> None:
        if self._session is current():
            shielded(self._session.interrupt)


def _forked() -> None:
    parent = current()
    if parent is None:
        return
    parent.disarm()
    _process.inherited.append(parent)
    if parent.window is None and not parent.adopter.live:  # A profiler that was running is past using.
        _renew(parent.options, parent.staging)


def _default_group_changes(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    session = current()
    if argument(args, kwargs, 0, "pg") is None:
        distributed.forget_groups()
        if session is not None:
            session.interrupt()
        return None
    if session is None:
        return None
    if session.registered:  # A further job in the same process.
        _renew(session.options, session.staging)
    return lambda returned: _process.session.register() if returned and _process.session else None


# Calls that can end a step.


def _on_training_thread(session: Session) -> bool:
    thread = threading.current_thread()
    if thread is not _process.trainer:
        if _process.inside or session.window is not None:
            return False
        _process.trainer = thread
        if thread is not threading.main_thread():
            _process.local.end = _ThreadEnd(session)
    return True


def _call(kind: str, subject: Any = None, span: str | None = None) -> Callable[[bool], None] | None:
    session = current()
    if session is None:
        return None
    if kind == "optimizer" and _process.inside:
        session.rule.inner_optimizer_stepped(subject)
        return None
    if not _on_training_thread(session):
        return None
    inside = _process.inside
    in_closure = inside == ["optimizer"]
    counts = not inside or in_closure or (kind == "backward" and session.rule.name.startswith("backward:"))
    counts = counts and "backward" not in inside and "grad" not in inside
    end_span = _span(span) if span and "backward" not in inside and "grad" not in inside else None
    inside.append(kind)

    def leave(returned: bool) -> None:
        inside.pop()
        if end_span is not None:
            end_span(returned)
        if returned and counts and session.active:
            session.register()
            session.rule.returned(kind, subject, in_closure)

    return leave


def _optimizer_built(optimizer: Any) -> None:
    settings.optimizers[optimizer] = None
    patch(type(optimizer), "step", lambda args, _: _call("optimizer", args[0]))
    if session := current():
        session.rule.optimizer_built(optimizer)


def _scaler_step(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    return _call("optimizer", argument(args, kwargs, 1, "optimizer"))


def _zero_grad(*_: Any) -> None:
    if session := current():
        session.rule.gradients_cleared()


def _backward(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    tracing = getattr(getattr(torch, "_guards", None), "TracingContext", None)
    if tracing is not None and tracing.try_get() is not None:  # The compiler is deriving a backward graph.
        return None
    if kwargs.get("accumulate_grad", True):
        return _call("backward", span="tracekit::backward")
    if argument(args, kwargs, 3, "create_graph"):  # Part of the loss, as in a gradient penalty.
        return None
    return _call("grad", span="tracekit::backward")


def _schedule_step(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    settings.schedule_used(args[0])
    return _call("pipeline")


def _module_call(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    if _process.inside not in ([], ["optimizer"]) or next(args[0].parameters(), None) is None:
        return None  # A part of the model, or a loss or a transform.
    return _call("forward")


# Calls that only get a span.


def _span(name: str) -> Callable[..., None] | None:
    spans = session.spans if (session := current()) else None
    return spans.begin(name) if spans else None


def _recording() -> bool:
    session = current()
    return session is not None and session.spans is not None


def _p2p(direction: str, peer_name: str, args: Any, kwargs: Any) -> Callable[..., None] | None:
    name = _recording() and distributed.p2p_span_name(
        direction, args[0], argument(args, kwargs, 2, peer_name)
    )
    return _span(name) if name else None


def _chunk(action: str, id_name: str, args: Any, kwargs: Any) -> Callable[..., None] | None:
    stage = args[0]
    if not _recording() or (action != "F" and not getattr(stage, "has_backward", True)):
        return None
    if action == "B" and not argument(args, kwargs, 3, "full_backward", True):
        action = "I"
    return _span(
        f"tracekit::pp {action} stage={stage.stage_index} microbatch={argument(args, kwargs, 1, id_name)}"
    )


def _checkpoint(*_: Any) -> Callable[..., None] | None:
    end = None if getattr(_process.local, "saving", False) else _span("tracekit::checkpoint")
    if end is None:
        return None
    _process.local.saving = True

    def leave(returned: bool) -> None:
        _process.local.saving = False
        end(returned)

    return leave


def _torch_save(args: Any, kwargs: Any) -> Callable[..., None] | None:
    legacy = kwargs.get("_use_new_zipfile_serialization") is False
    pickles_a_tensor = legacy and isinstance(argument(args, kwargs, 1, "f"), io.BytesIO)
    return None if pickles_a_tensor else _checkpoint()


# Profilers that are not ours.


def _watching(profiler: Any) -> Session | None:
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
