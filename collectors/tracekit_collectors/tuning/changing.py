"""The ways in which an override gets between the script and torch."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook

from tracekit_collectors.protocol.overrides import Place
from tracekit_collectors.recording.user_lines import LIBRARY, USER, FileKinds
from tracekit_collectors.torch_api.patching import wrap

Applier = Callable[[str, Any], None]  # It gets the setting's name and value.
Arguments = dict[str, Any]

_file_kinds = functools.cache(FileKinds)  # made late, since it needs to know the main module


def here() -> Place:
    """The line of the user's code that is running."""
    kinds, through_library = _file_kinds(), False
    for frame, line in traceback.walk_stack(sys._getframe()):
        kind = kinds[frame.f_code.co_filename]
        if kind == USER:
            return Place(os.path.abspath(frame.f_code.co_filename), line, through_library)
        through_library |= kind == LIBRARY
    return Place(through_library=True)


def training_loop() -> Place:
    """The user's line around the step, be that a trainer's."""
    return here()._replace(through_library=False)


def replace(owner: Any, name: str, call: Callable[..., Any]) -> None:
    """`call` takes the original function, and then its arguments."""
    function = getattr(owner, name)

    @functools.wraps(function)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    setattr(owner, name, replacement)


def change_arguments(owner: Any, name: str, change: Callable[[Arguments], Callable[[], Any] | None]) -> None:
    """`change` edits all arguments by name, defaults included. What it returns is run after the call."""
    signature = inspect.signature(getattr(owner, name))

    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        afterwards = change(bound.arguments)
        result = function(*bound.args, **bound.kwargs)
        if afterwards:
            afterwards()
        return result

    replace(owner, name, call)


def passing(name: str, value: Any, before: Any) -> str:
    """The edit for a changed argument."""
    return f"pass {name}={value!r}" + ("" if before is None else f" (now {before!r})")


def hook(action: Callable[..., None]) -> Any:
    """`action` as a hook of torch's, which torch.compile does not trace."""
    return wrap(lambda *_: None, lambda args, _: action(*args))


def after_each_step(action: Callable[[int], None]) -> None:
    """`action` gets the number of optimizer steps so far."""
    steps = 0

    def stepped(*_: Any) -> None:
        nonlocal steps
        steps += 1
        action(steps)

    register_optimizer_step_post_hook(hook(stepped))
