"""The session that this process is in, and what ends or replaces it: exit, fork, a new process group."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from tracekit_collectors.ending import reaped, stopping
from tracekit_collectors.ending.fatal_signals import FATAL
from tracekit_collectors.protocol.options import Options
from tracekit_collectors.protocol.status import reporting_processes
from tracekit_collectors.recording import failures, settings
from tracekit_collectors.recording.growth import overrun
from tracekit_collectors.runtime import signals
from tracekit_collectors.session import Session
from tracekit_collectors.torch_api import distributed
from tracekit_collectors.torch_api.patching import argument, shielded

# The exceptions of these modules tell of another process's failure.
_LAUNCHERS = ("torch.distributed.elastic", "torch.multiprocessing", "subprocess")

session_class: type[Session] = Session  # A trial of `bench` has its own.
_session: Session | None = None
_inherited: list[Session] = []  # kept alive: freeing a parent's profiler is not safe
_thread_state = threading.local()


def current() -> Session | None:
    return _session if _session is not None and _session.active else None


def renew(options: Options, staging: str) -> Session:
    global _session
    earlier = _session
    if earlier is not None:
        earlier.finish(ending=False)
    settings.forget_pipeline()
    _session = session_class(options, staging)
    if earlier is not None:
        _session.adopter.live = earlier.adopter.live
    return _session


def failed(error: Exception) -> None:
    if session := current():
        session.fail(error)


def exiting(*_: Any) -> None:
    overrun.release_reserve()
    if session := current():
        session.status.attempt("the exception", _report_early, session)
        session.finish(ending=True)


def exit_called(args: Any, kwargs: Any) -> None:
    session, code = current(), args[0] if args else None
    if session is not None and not session.registered and code not in (0, None) and signals.on_main_thread():
        session.failed_with = session.failed_with or sys.exc_info()[1]
    failures.exit_called(args, kwargs)


def _report_early(session: Session) -> None:
    """A process that fails before it has joined a group or run a pass would otherwise leave no word."""
    uncaught = getattr(sys, "last_value", None)
    error = session.failed_with if uncaught is session.earlier_uncaught else uncaught
    if session.registered or not isinstance(error, Exception):
        return
    if type(error).__module__.startswith(_LAUNCHERS) or _may_be_helper(session):
        return
    session.is_leaving = True
    session.register()
    failures.raised_early(error, rank_is_known=distributed.rank_is_known())


def _may_be_helper(session: Session) -> bool:
    """Whether it may serve a job that reports by itself. torchrun's ranks all fail alike, and know theirs."""
    others = reporting_processes(session.staging)
    return os.getppid() in others or (bool(others) and not distributed.rank_is_given())


def exiting_at_once(args: Any, kwargs: Any) -> None:
    optional("the exit", exit_called)(args, kwargs)
    exiting()


def child_polled(child: Any) -> None:
    if _session is not None:
        reaped.polled(_session.staging, child)


def optional(what: str, hook: Callable[..., Any]) -> Callable[..., Any]:
    """A hook whose failure costs only what it records."""

    def attempt(*args: Any) -> Any:
        if _session is None:
            return hook(*args)
        leave = _session.status.attempt(what, hook, *args)
        return leave and partial(_session.status.attempt, what, leave)

    return attempt


def handler_changes(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    return wakeup_changes() if args and args[0] in FATAL else None


def wakeup_changes(*_: Any) -> Callable[[bool], None] | None:
    return None if _session is None else _session.guard.make_way()


@signals.cannot_raise
def before_fork() -> None:
    if _session is not None:
        _session.guard.suspend()


@signals.cannot_raise
def after_fork() -> None:
    if _session is not None:
        _session.guard.resume()


def forked() -> None:
    stopping.under_way.clear()
    parent = current()
    if parent is None:
        return
    parent.disarm()
    _inherited.append(parent)
    if parent.window is None and not parent.adopter.live:  # A profiler that was running is past using.
        renew(parent.options, parent.staging)


def default_group_changes(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    session = current()
    if argument(args, kwargs, 0, "pg") is None:
        if session is not None:
            session.status.attempt("the exception", failures.unwinding)
            session.interrupt()
            if session.stopper is not None:
                session.stopper.group_ends()
        distributed.forget_groups()
        return None
    if session is None:
        return None
    joining = renew(session.options, session.staging) if session.registered else session  # a further job
    return lambda returned: joining.register() if returned else None


def claim_thread(session: Session) -> bool:
    """Whether this is the training thread. The role can move while no window and no call is open."""
    thread = threading.current_thread()
    if thread is not session.trainer:
        if session.inside or session.window is not None:
            return False
        session.trainer, session.trainer_id = thread, thread.ident
        if thread is not threading.main_thread():
            _thread_state.end = _ThreadEnd(session)
    return True


class _ThreadEnd:
    """Freed by its thread as that ends: the last chance to stop a profiler that the thread started."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def __del__(self) -> None:
        if self._session.trainer_id == threading.get_ident():
            self._session.trainer_id = 0  # A later thread may get the same one.
        if self._session.active:
            shielded(self._session.interrupt)
