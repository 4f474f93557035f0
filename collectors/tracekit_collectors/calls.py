"""What we do around the job's calls: tell the step rule of them, or give them a span."""

from __future__ import annotations

import io
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from threading import get_ident
from typing import Any

from tracekit_collectors.process import claim_thread, current, optional
from tracekit_collectors.recording import frameworks, settings
from tracekit_collectors.recording.spans import recording
from tracekit_collectors.session import Session
from tracekit_collectors.torch_api import cuda_graphs, distributed, torch_compat
from tracekit_collectors.torch_api.patching import argument, patch

_PASSES = ("backward", "grad")
_SET_UP = "set-up"  # a call that runs passes, but does not train
_HIDE_THEIR_CALLS = frozenset({*_PASSES, _SET_UP})
_IN_CLOSURE = ["optimizer"]
_BACKWARD_SPAN = "tracekit::backward"

_note_schedule = optional("the pipeline's schedule", settings.schedule_used)
_note_loader = optional("the loader's settings", settings.loader_used)


def _call(kind: str, subject: Any = None, span: str | None = None) -> Callable[[bool], None] | None:
    """A call that may end a step. Only outermost ones count, and those in an optimizer's closure."""
    session = current()
    if session is None:
        return None
    inside, in_backward = session.inside, torch_compat.backward_id() != torch_compat.NO_BACKWARD
    if inside or in_backward or recording or session.trainer_id != get_ident():
        return _unusual_call(session, kind, subject, span, in_backward)
    inside.append(kind)
    session.parts.enter(kind)
    return partial(_leave_usual_call, session, kind, subject)


def _leave_usual_call(session: Session, kind: str, subject: Any, returned: bool) -> None:
    session.inside.pop()
    session.parts.leave()
    if not returned or kind == _SET_UP:
        return
    rule = session.rule
    if (
        session.registered
        and session.active
        and not (cuda_graphs.ever_captured or rule.has_several_optimizers)
    ):
        rule.returned(kind, subject)
    else:
        _report(session, kind, subject, False)


def _unusual_call(
    session: Session, kind: str, subject: Any, span: str | None, in_backward: bool
) -> Callable[[bool], None] | None:
    """One inside another, inside a window, or on a new thread. Other calls must be cheap, and skip this."""
    inside = session.inside
    if kind == "optimizer" and (inside or in_backward):
        session.rule.inner_optimizer_stepped(subject)
        return None
    # On a GPU, the parts of a backward pass, such as recomputation, run on autograd's device thread.
    if in_backward or not _HIDE_THEIR_CALLS.isdisjoint(inside) or not claim_thread(session):
        return None
    in_closure = inside == _IN_CLOSURE
    counts = not inside or in_closure or (kind == "backward" and session.options.step_on.startswith(kind))
    end_span = _span(span) if recording else None
    inside.append(kind)
    session.parts.enter(kind)

    def leave(returned: bool) -> None:
        inside.pop()
        session.parts.leave()
        if end_span is not None:
            end_span()
        if returned and counts and kind != _SET_UP:
            _report(session, kind, subject, in_closure)

    return leave


def _report(session: Session, kind: str, subject: Any, in_closure: bool) -> None:
    if cuda_graphs.capturing:
        cuda_graphs.defer_to_replay(kind, subject, in_closure)
    elif session.active:
        if not session.registered:
            session.register()
        if kind == "optimizer" and session.rule.has_several_optimizers:
            session.optimizer_stepped(subject)
        session.rule.returned(kind, subject, in_closure)


def graph_replay(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    """A replay stands for the calls that were captured. In the step log, its time goes to the first."""
    session, captured = current(), cuda_graphs.calls_by_graph.get(args[0])
    if session is None or not captured:
        return None
    if session.inside or torch_compat.inside_backward() or not claim_thread(session):
        return None
    kinds = [call.kind for call in captured]
    session.parts.enter("backward" if "pipeline" in kinds else kinds[0])

    def leave(returned: bool) -> None:
        session.parts.leave()
        for call in captured if returned else ():
            optimizer = None if call.optimizer is None else call.optimizer()
            if optimizer is not None or call.kind != "optimizer":
                _report(session, call.kind, optimizer, call.in_closure)

    return leave


def graphing_callables(*_: Any) -> Callable[[bool], None] | None:
    """`make_graphed_callables` runs several passes for each layer, to warm it up and to capture it."""
    return _call(_SET_UP)


def optimizer_built(optimizer: Any) -> None:
    settings.optimizers[optimizer] = None
    patch(type(optimizer), "step", lambda args, _: _call("optimizer", args[0]))
    if "step" in vars(optimizer):  # A learning-rate scheduler that came before us holds the plain method.
        patch(optimizer, "step", _stepping(weakref.ref(optimizer)))
    if session := current():
        session.rule.optimizer_built(optimizer)


def _stepping(optimizer: Callable[[], Any]) -> Callable[..., Any]:
    return lambda *_: _call("optimizer", optimizer())


def scaler_step(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    return _call("optimizer", argument(args, kwargs, 1, "optimizer"))


def run_by(framework: frameworks.Framework) -> Callable[..., None]:
    """The hook for a method whose call shows that its object drives the job."""
    return lambda args, _: frameworks.driven_by(framework, args[0]) if args else None


def update_by(
    framework: frameworks.Framework, inner_optimizers: Callable[[Any], Iterable[Any]]
) -> Callable[..., Callable[[bool], None] | None]:
    """The hook for a framework's own update, which ends the step in place of the optimizers inside it.

    Those are skipped when fp16 overflows, and a sharded optimizer gathers the parameters after them.
    """

    def update(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
        frameworks.driven_by(framework, args[0])
        if session := current():
            what = f"the optimizers of {framework.name}"
            for optimizer in session.status.attempt(what, inner_optimizers, args[0]) or ():
                if optimizer is not None:
                    session.rule.inner_optimizer_stepped(optimizer)
        return _call("optimizer", args[0], span="tracekit::optimizer")

    return update


def zero_grad(*_: Any) -> None:
    if session := current():
        session.rule.gradients_cleared()


def backward(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    """Around the engine's `run_backward(self, tensors, grad_tensors, keep_graph, create_graph, ...)`."""
    if torch_compat.compiler_is_deriving_a_graph():
        return None
    if kwargs.get("accumulate_grad") or argument(args, kwargs, 7, "accumulate_grad", False):
        return _call("backward", span=_BACKWARD_SPAN)
    part_of_the_loss = argument(args, kwargs, 4, "create_graph")  # as in a gradient penalty
    return None if part_of_the_loss else _call("grad", span=_BACKWARD_SPAN)


def backward_with_reduction(*_: Any) -> Callable[[bool], None] | None:
    """A framework's own `backward`, which reduces gradients after the autograd engine has returned."""
    return _call("backward", span=_BACKWARD_SPAN)


def schedule_step(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    _note_schedule(args[0])
    return _call("pipeline")


def module_call(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    session = current()
    if session is None or session.inside not in ([], _IN_CLOSURE):
        return None
    if not session.options.step_on.startswith("forward") or next(args[0].parameters(), None) is None:
        return None  # A loss or a transform is no model.
    return _call("forward")


def _span(name: str | None) -> Callable[..., None] | None:
    for spans in recording:
        return spans.begin(name) if name else None
    return None


def wait(*_: Any) -> Callable[..., None] | None:
    return _span("tracekit::wait")


def p2p(direction: str, peer_name: str, args: Any, kwargs: Any) -> Callable[..., None] | None:
    return _span(distributed.p2p_span_name(direction, args[0], argument(args, kwargs, 2, peer_name)))


def chunk(action: str, id_name: str, args: Any, kwargs: Any) -> Callable[..., None] | None:
    stage = args[0]
    if action != "F" and not getattr(stage, "has_backward", True):
        return None
    if action == "B" and not argument(args, kwargs, 3, "full_backward", True):
        action = "I"
    microbatch = argument(args, kwargs, 1, id_name)
    return _span(f"tracekit::pp {action} stage={stage.stage_index} microbatch={microbatch}")


def _on_training_thread() -> Session | None:
    """The session, unless this thread is known not to be the one that trains."""
    session = current()
    return session if session is not None and session.trainer_id in (None, get_ident()) else None


def next_batch(_args: Any, _kwargs: Any) -> Callable[[bool], None] | None:
    session = current()
    if session is None or session.trainer_id not in (None, get_ident()):
        return None
    session.parts.enter("data")
    if session.activities.awaits_first_batch:
        session.activities.awaits_first_batch = False
        return _also_timed(session, "epoch_start", session.parts.leave)
    return session.parts.leave


def loader_started(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    """Starting the workers is part of the wait for an epoch's first batch."""
    _note_loader(args[0])
    session = _on_training_thread()
    if session is None:
        return None
    activities = session.activities
    if not session.has_stepped:
        activities.training_loader = id(args[0])
    session.parts.enter("data")
    activities.awaits_first_batch = id(args[0]) == activities.training_loader or not session.parts.evaluating
    if not activities.awaits_first_batch:
        return session.parts.leave
    return _also_timed(session, "epoch_start", session.parts.leave)


def _also_timed(
    session: Session, activity: str, leave_part: Callable[[bool], None]
) -> Callable[[bool], None]:
    session.activities.enter(activity)

    def leave(returned: bool) -> None:
        session.activities.leave()
        leave_part(returned)

    return leave


def timed_as(activity: str) -> Callable[..., Callable[[bool], None] | None]:
    """The hook for a framework's call that is all evaluation, or all generation."""

    def enter(*_: Any) -> Callable[[bool], None] | None:
        session = _on_training_thread()
        if session is None:
            return None
        session.activities.enter(activity)
        return session.activities.leave

    return enter


def next_batch_of_other_loader(*_: Any) -> Callable[..., None] | None:
    """A loader that is not torch's has no span of its own, and its stages may run on other threads."""
    session = current()
    if session is None or threading.current_thread() is not (session.trainer or threading.main_thread()):
        return None
    return _part(session, "data")


def evaluation_began(*_: Any) -> None:
    if session := _on_training_thread():
        session.parts.evaluation_began()


def checkpoint(*_: Any) -> Callable[..., None] | None:
    session = _on_training_thread()
    if session is None or session.parts.saving:
        return None
    return _also_timed(session, "checkpoints", _part(session, "checkpoint"))


def _part(session: Session, name: str) -> Callable[..., None]:
    """Begins a part of the step, both in the step log and as a span."""
    end_span = _span(f"tracekit::{name}")
    session.parts.enter(name)

    def leave(_returned: bool) -> None:
        session.parts.leave()
        if end_span is not None:
            end_span()

    return leave


def torch_save(args: Any, kwargs: Any) -> Callable[..., None] | None:
    legacy = torch_compat.saves_in_legacy_format(kwargs)
    pickles_a_tensor = legacy and isinstance(argument(args, kwargs, 1, "f"), io.BytesIO)
    return None if pickles_a_tensor else checkpoint()
