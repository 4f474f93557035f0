"""Keeps the job's signal handlers out of our code.

Python runs a handler wherever the main thread happens to be. Inside our code, its exception would be taken
for our own failure, or would leave a window half exported. So each handler is installed behind a relay, which
holds it back until the thread is in the job's code again. `signal.signal` and `signal.getsignal` hide the
relays.

Whose code is running is read from the stack when a signal arrives, so other calls pay nothing for it.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import ctypes
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Handler = Callable[..., Any]  # It gets the signal's number and a frame.

_OURS, _JOBS, _CANNOT_RAISE = "ours", "the job's", "cannot raise"
_RETRY_SECONDS = 0.001
_SIGACTION_BYTES = 256  # more than `struct sigaction` takes anywhere

# By signal. Whoever calls a function that `holds_signals` must `release` these afterwards.
held: dict[object, Handler] = {}

_kind_of_code: dict[int, str] = {}  # by the id of a code object
_plain_signal, _plain_getsignal = _signal.signal, _signal.getsignal


def holds_signals(function: Function) -> Function:
    """No handler runs inside this function, or in what it calls."""
    _kind_of_code[id(function.__code__)] = _OURS
    return function


def cannot_raise(function: Function) -> Function:
    """For a short callback whose exceptions Python discards. Handlers run right after it."""
    _kind_of_code[id(function.__code__)] = _CANNOT_RAISE
    return function


def as_the_job(function: Callable[..., Any], *args: Any) -> Any:
    """A long call from our code. Handlers run in it, and what it raises goes to the job."""
    release()
    return function(*args)


def pause(seconds: float) -> None:
    as_the_job(time.sleep, seconds)


def is_the_jobs(error: BaseException) -> bool:
    return any(frame.f_code is as_the_job.__code__ for frame, _ in traceback.walk_tb(error.__traceback__))


def uninterrupted(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return _holding(function, *args)
    finally:
        release()


@holds_signals
def _holding(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def release(frame: FrameType | None = None) -> None:
    """Runs the handlers that were held back, unless the thread is still in our code."""
    if not held or not on_main_thread():
        return
    frame = frame or sys._getframe(1)
    kind = _kind_of_stack(frame)
    if kind is _OURS:
        return
    try:
        for number in list(held) if kind is _JOBS else ():
            handler = held.pop(number, None)  # A further signal may have released it meanwhile.
            if handler is not None:
                handler(number, frame)
    finally:
        if held:
            _release_soon()


def call_on_main_thread(function: Callable[[], None]) -> None:
    """From another thread. It is called as a handler would be: between two bytecodes of the job's code."""
    held[function] = lambda *_: function()
    _ask_for_release()


def _kind_of_stack(frame: FrameType | None) -> str:
    while frame is not None:
        if id(frame.f_code) in _kind_of_code:
            return _kind_of_code[id(frame.f_code)]
        frame = frame.f_back
    return _JOBS


class _PendingRelease:
    """A pending call returns 0, or -1 with an exception, as a truth test does. A ctypes callback cannot."""

    # Under a profiler or a debugger, Python 3.11 spins for ever if one pending call is queued during another.
    outstanding = threading.Lock()

    def __bool__(self) -> bool:
        try:
            release()
        finally:
            self.outstanding.release()
        return False


_PENDING_RELEASE = _PendingRelease()


def _ask_for_release() -> None:
    python = ctypes.pythonapi
    if not _PENDING_RELEASE.outstanding.acquire(blocking=False):
        return
    if python.Py_AddPendingCall(python.PyObject_IsTrue, ctypes.py_object(_PENDING_RELEASE)):
        _PENDING_RELEASE.outstanding.release()  # The queue is full.


def _release_soon() -> None:
    """From another thread, since a call that this one queued would run before it had moved on."""
    with suppress(RuntimeError):  # Python is shutting down.
        _thread.start_new_thread(_ask_later, ())


def _ask_later() -> None:
    time.sleep(_RETRY_SECONDS)
    while held and _PENDING_RELEASE.outstanding.locked():
        time.sleep(_RETRY_SECONDS)
    _ask_for_release()


class _Relay:
    """What Python has as the handler. `shown` is what the job is told that it has."""

    def __init__(self, handler: Handler, shown: Any) -> None:
        self.handler, self.shown = handler, shown

    def __call__(self, number: int, frame: FrameType | None) -> None:
        held[number] = self.handler
        try:
            release(frame)
        except BaseException as error:  # The traceback of a Ctrl-C should end at the job's line.
            entry = error.__traceback__
            while entry is not None and entry.tb_frame.f_globals is globals():
                entry = entry.tb_next
            error.__traceback__ = entry
            raise


def _shown(handler: Any) -> Any:
    return handler.shown if type(handler) is _Relay else handler


def _set_handler(number: int, handler: Any) -> Any:
    return _shown(_plain_signal(number, _Relay(handler, handler) if callable(handler) else handler))


def _get_handler(number: int) -> Any:
    return _shown(_plain_getsignal(number))


def install() -> None:
    """Puts the handlers that the job has, and those that it sets later, behind relays."""
    if os.name != "posix":
        return
    if _signal.getsignal is _plain_getsignal:
        _signal.signal, _signal.getsignal = _set_handler, _get_handler
        os.register_at_fork(after_in_child=held.clear)
    if not on_main_thread():
        return
    sigaction, before = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_SIGACTION_BYTES)
    for number in _signal.valid_signals():
        handler = _plain_getsignal(number)
        if callable(handler) and type(handler) is not _Relay:
            # A C library may have put its own handler in front of Python's, or changed the flags.
            sigaction(number, None, before)
            _set_handler(number, handler)
            sigaction(number, before, None)


def replace_default(number: int, handler: Handler) -> None:
    """Handles a signal for which the job still sees SIG_DFL."""
    _plain_signal(number, _Relay(handler, _signal.SIG_DFL))


def code_run_by_signals() -> list[CodeType]:
    """It can run anywhere, so also where torch.compile would try to compile it."""
    functions = (_Relay.__call__, _PendingRelease.__bool__, release, _release_soon, _kind_of_stack)
    return [
        function.__code__ for function in (*functions, on_main_thread, _set_handler, _get_handler, _shown)
    ]


_kind_of_code[id(as_the_job.__code__)] = _JOBS
# Our weak containers run these callbacks whenever one of the job's objects dies.
cannot_raise(vars(weakref.WeakSet())["_remove"])
cannot_raise(vars(weakref.WeakKeyDictionary())["_remove"])
