"""Brings each of Python's calls that change a file before the guard.

An audit hook sees them all, however they were imported. It can neither tell text from bytes nor change a
path, so `open` is wrapped as well.
"""

from __future__ import annotations

import _io
import builtins
import functools
import io
import os
import posix
import sys
from collections.abc import Callable
from typing import Any

from tracekit_collectors.protocol.trial import TEMPORARY
from tracekit_collectors.trial import places
from tracekit_collectors.trial.file_guard import FileGuard

_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_EVENTS = frozenset(
    ("open", "os.mkdir", "os.remove", "os.rmdir", "os.rename", "os.truncate", "os.link", "os.symlink")
) | {"shutil.rmtree"}


def watch(guard: FileGuard) -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and (event != "open" or arguments[2] & _WRITING_FLAGS):
            unwatched(guard, _audited, guard, event, arguments, sys._getframe().f_back)

    sys.addaudithook(audit)
    guarded_open, guarded_os_open = _Open(guard, builtins.open), _OsOpen(guard, os.open)
    for module in (builtins, io, _io):
        vars(module)["open"] = guarded_open
    for module in (os, posix):
        vars(module)["open"] = guarded_os_open
    os.supports_dir_fd.add(guarded_os_open)


def unwatched(guard: FileGuard, function: Callable[..., Any], *args: Any) -> Any:
    """Calls a function whose own use of files is not looked at. Inside such a call, it does nothing."""
    if getattr(guard.thread, "exempt", False):
        return None
    guard.thread.exempt = True
    try:
        return function(*args)
    finally:
        guard.thread.exempt = False


def entry_at(path: Any, folder_descriptor: int | None = None) -> str:
    """The absolute path of an entry. If that is a link, it is the link's own."""
    text = os.fsdecode(path).rstrip(os.sep) or os.sep
    if folder_descriptor is not None and folder_descriptor >= 0:
        text = os.path.join(f"/proc/self/fd/{folder_descriptor}", text)
    folder, name = os.path.split(text)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def file_at(path: Any) -> str:
    return os.path.realpath(os.fsdecode(path))


def _audited(guard: FileGuard, event: str, arguments: tuple[Any, ...], caller: Any) -> None:
    path = arguments[0]
    if isinstance(path, int):  # It was looked at when it was opened.
        return
    if caller is not None and caller.f_code is _OsOpen.__call__.__code__:
        caller = caller.f_back
    by_tempfile = caller is not None and caller.f_globals.get("__name__") == "tempfile"
    if by_tempfile and os.path.dirname(entry_at(path)) in places.temporary_folders():
        guard.creating(entry_at(path), TEMPORARY)
    elif event == "open":
        stays_empty = caller is not None and caller.f_code.co_name == "touch"  # of pathlib
        appends = bool(arguments[2] & os.O_APPEND)
        guard.opening(file_at(path), text=stays_empty, appends=appends, can_divert=False)
    elif event == "os.mkdir":
        guard.making_folder(entry_at(path, arguments[2]))
    elif event in ("os.remove", "os.rmdir", "shutil.rmtree"):
        guard.removing(entry_at(*arguments))
    elif event == "os.rename":
        guard.renaming(entry_at(path, arguments[2]), entry_at(arguments[1], arguments[3]))
    elif event == "os.truncate":
        guard.writing(file_at(path))
    elif event == "os.link":  # A write to the new name would change the old file too.
        guard.writing(entry_at(arguments[1], arguments[3]))
    elif event == "os.symlink":
        guard.linking(entry_at(arguments[1], arguments[2]))


class _StandIn:
    """Takes the place of a built-in function. Like one, it is not bound when a class holds it."""

    def __init__(self, guard: FileGuard, plain: Callable[..., Any]) -> None:
        self._guard, self._plain = guard, plain
        functools.update_wrapper(self, plain)  # type: ignore[arg-type]

    def __reduce__(self) -> str:
        return "open"


class _OsOpen(_StandIn):
    """The audit event of `os.open` leaves out the folder to which the path is relative."""

    def __call__(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> Any:
        if dir_fd is not None and flags & _WRITING_FLAGS and sys.platform == "linux":
            path, dir_fd = os.path.join(f"/proc/self/fd/{dir_fd}", os.fsdecode(path)), None
        return self._plain(path, flags, mode, dir_fd=dir_fd)


class _Open(_StandIn):
    def __call__(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if not isinstance(file, (str, bytes, os.PathLike)) or getattr(self._guard.thread, "exempt", False):
            return self._plain(file, mode, *args, **kwargs)
        if kwargs.get("opener") is not None:  # Only its own call of `os.open` tells which file is meant.
            kwargs["opener"] = functools.partial(self._watched, kwargs["opener"])
            return unwatched(self._guard, functools.partial(self._plain, file, mode, *args, **kwargs))
        if mode.strip("rbt"):
            return unwatched(self._guard, functools.partial(self._open_to_write, file, mode, *args, **kwargs))
        return self._plain(self._guard.copy_to_read(os.fsdecode(file)) or file, mode, *args, **kwargs)

    def _watched(self, opener: Callable[..., int], *args: Any) -> int:
        self._guard.thread.exempt = False
        return opener(*args)

    def _open_to_write(self, file: Any, mode: str, *args: Any, **kwargs: Any) -> Any:
        if os.path.exists(file) and ("x" in mode or not os.path.isfile(file)):  # It fails, or is a device.
            return self._plain(file, mode, *args, **kwargs)
        copy = self._guard.opening(file_at(file), text="b" not in mode, appends="a" in mode, can_divert=True)
        return self._plain(copy or file, mode, *args, **kwargs)
