"""Wraps a function of a library once the job has imported it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any

from tracekit_collectors.runtime.imports import when_imported
from tracekit_collectors.trial.file_calls import unwatched
from tracekit_collectors.trial.file_guard import FileGuard


def override(target: str, call: Callable[..., Any]) -> None:
    """`target` is like `module:Class.method`. `call` gets the function, its args and its kwargs.

    A version of the library that lacks the function is left as it is.
    """
    module_name, _, dotted = target.partition(":")
    owner_name, _, name = dotted.rpartition(".")

    def install(module: Any) -> None:
        with suppress(AttributeError):
            owner = attrgetter(owner_name)(module) if owner_name else module
            function = getattr(owner, name)
            wrapper = functools.wraps(function)(lambda *args, **kwargs: call(function, args, kwargs))
            setattr(owner, name, wrapper)

    when_imported(module_name, install)


def before(guard: FileGuard, target: str, check: Callable[[Any, Any], None]) -> None:
    """`check` gets the args and kwargs of each call of `target`, before that call is made."""

    def call(function: Any, args: Any, kwargs: Any) -> Any:
        unwatched(guard, check, args, kwargs)
        return function(*args, **kwargs)

    override(target, call)


def is_for_writing(mode: Any) -> bool:
    return bool(str(mode or "r").strip("rbt"))
