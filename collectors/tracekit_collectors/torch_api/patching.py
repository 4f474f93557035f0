"""Wraps torch's functions so that neither our errors nor torch.compile can reach the job through us."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tracekit_collectors.runtime import signals
from tracekit_collectors.runtime.signals import held, release
from tracekit_collectors.torch_api.torch_compat import is_being_traced, never_compile, set_eval_frame

# An `Enter` gets a call's args and kwargs. What it returns, unless None, is called after the call
# with whether that returned (True) or raised.
if TYPE_CHECKING:
    Enter = Callable[..., Any]

failure_handlers: list[Callable[[Exception], None]] = []

_wrappers: weakref.WeakSet[Any] = weakref.WeakSet()


@signals.holds_signals
def _run(function: Callable[..., Any], *args: Any) -> Any:
    compiler = set_eval_frame(None)
    try:
        return function(*args)
    except Exception as error:
        if signals.is_the_jobs(error):
            raise
        for handler in failure_handlers:
            handler(error)
        return None
    finally:
        set_eval_frame(compiler)


def shielded(function: Callable[..., Any], *args: Any) -> Any:
    """Runs our own code out of torch.compile's sight. If it fails, the job hears a warning and no more.

    The job's signal handlers run afterwards.
    """
    try:
        return _run(function, *args)
    finally:
        if held:
            release()


for _code in (_run.__code__, shielded.__code__, *signals.code_run_by_signals()):
    never_compile(_code)


def wrap(function: Any, enter: Enter, gate: object = True) -> Any:
    """While `gate` (a list, say) is false, a call goes straight through."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_being_traced() or not gate:  # Inside a compiled graph we add nothing, not even a graph break.
            return function(*args, **kwargs)
        leave, returned = None, False
        try:
            leave = _run(enter, args, kwargs)  # Not `shielded`, whose exception would keep `leave` from us.
            if held:
                release()
            result = function(*args, **kwargs)
            returned = True
            return result
        finally:
            try:
                if leave is not None:
                    _run(leave, returned)
            finally:
                if held:
                    release()

    never_compile(wrapper.__code__)  # type: ignore[attr-defined]
    _wrappers.add(wrapper)
    return wrapper


def patch(owner: Any, name: str, enter: Enter, *aliases: Any, gate: object = True) -> bool:
    """Wraps `owner.name` once, also in the modules that re-export it. False if this torch lacks it."""
    function = getattr(owner, name, None)
    if function is None:
        return False
    if function not in _wrappers:
        wrapper = wrap(function, enter, gate)
        for holder in (owner, *aliases):
            if getattr(holder, name, None) is function:
                setattr(holder, name, wrapper)
    return True


def patch_native(owner: Any, name: str, enter: Enter, gate: object, on_result: Enter | None = None) -> None:
    """Wraps a virtual C++ method. `on_result` gets each call's args, kwargs and result, whatever the gate.

    For Python subclasses, pybind11 takes the wrapper for an override and calls it again, without end,
    unless the calling frame has the method's name and the object as its first argument.
    """
    method = getattr(owner, name, None)
    if method is None:
        return

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if on_result is not None and not is_being_traced():
            shielded(on_result, (self, *args), kwargs, result)
        return result

    call.__code__ = call.__code__.replace(co_name=name)
    call.__name__, call.__doc__ = name, method.__doc__
    never_compile(call.__code__)
    setattr(owner, name, wrap(call, enter, gate))


def afterwards(action: Callable[[Any], None]) -> Enter:
    """Calls `action` with the first argument (`self`, for a method) once the call has returned."""
    return lambda args, kwargs: lambda returned: action(args[0]) if returned and args else None


def argument(
    args: tuple[Any, ...], kwargs: dict[str, Any], index: int, name: str, default: Any = None
) -> Any:
    return args[index] if len(args) > index else kwargs.get(name, default)
