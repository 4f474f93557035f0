"""The lines of the user's own code in a stack, and how they are written down."""

from __future__ import annotations

import functools
import linecache
import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

import torch

from tracekit_collectors.protocol.source_code import file_digest, line_checksum, without_literals

_INSTALL_FOLDER = "-packages" + os.sep
USER, LIBRARY, MODULE = "user", "library", "module"
COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")

Line = tuple[str, int, str]  # the file, the line's number and the function
Stack = tuple[Line, ...]  # the user's frames, the innermost first


class Frame(NamedTuple):
    kind: str
    file: str
    line: int
    name: str


def user_stack(frame: FrameType | None, kind_of_file: FileKinds) -> Stack:
    stack = []
    while frame is not None:
        code = frame.f_code
        if kind_of_file[code.co_filename] == USER:
            stack.append((code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name))
        frame = frame.f_back
    return tuple(stack)


def innermost_line(stack: list[FrameType], kind_of_file: FileKinds) -> Frame | None:
    """Of the user's code, or else of a library, or else of any. `stack` has the innermost frame first."""
    if not stack:
        return None
    kinds = [kind_of_file[frame.f_code.co_filename] for frame in stack]
    depth = next((kinds.index(kind) for kind in (USER, LIBRARY) if kind in kinds), 0)
    names = (frame.f_code.co_name for frame in stack[depth:])
    function = next((name for name in names if name not in COMPREHENSIONS), "")
    code = stack[depth].f_code
    return Frame(kinds[depth], code.co_filename, stack[depth].f_lineno or code.co_firstlineno, function)


class LineTable:
    def __init__(self) -> None:
        self._lines: dict[Line, int] = {}

    def stack(self, stack: Stack) -> list[int]:
        """The numbers of its lines, the outermost first."""
        return [self._lines.setdefault(line, len(self._lines)) for line in _outermost_first(stack)]

    def described(self) -> list[list[Any]]:
        return [described(Frame(USER, *line)) for line in self._lines]


def _outermost_first(stack: Stack) -> list[Line]:
    """A generator expression, and before Python 3.12 any comprehension, gets its function's name here."""
    lines: list[Line] = []
    for file, line, function in reversed(stack):
        in_callers_body = function in COMPREHENSIONS and lines and lines[-1][0] == file
        lines.append((file, line, lines[-1][2] if in_callers_body else function))
    return lines


class FileKinds(dict[str, str]):
    """USER, LIBRARY, or '' for the files of Python, torch and tracekit.

    A program that is run with `-m` is the user's, even if it is installed.
    """

    def __init__(self) -> None:
        self._pythons = sysconfig.get_path("stdlib") + os.sep
        self._installed = tuple(
            folder + os.sep for folder in (*site.getsitepackages(), site.getusersitepackages())
        )
        collectors = _package_folder("tracekit_collectors")
        ours = [collectors, os.path.dirname(torch.__file__), _package_folder("tracekit")]
        self._ours = tuple(folder + os.sep for folder in ours if folder)
        program = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "parent", None) or ""
        folder = _package_folder(program.partition(".")[0])
        self._program = (folder + os.sep,) if folder and folder not in ours else ()

    def __missing__(self, file: str) -> str:
        self[file] = self._kind(file)
        return self[file]

    def _kind(self, file: str) -> str:
        if file.startswith(self._program):
            return USER
        if file.startswith(("<", *self._ours)) or "torchinductor_" in file:
            return ""
        if file.startswith(self._installed) or _INSTALL_FOLDER in file:
            return LIBRARY
        return "" if file.startswith(self._pythons) else USER


def _package_folder(name: str) -> str:
    return os.path.dirname(getattr(sys.modules.get(name), "__file__", None) or "")


@functools.lru_cache(maxsize=64)
def _shown_lines(file: str) -> list[str]:
    """A short password could be worked out from the checksum of a line that held it."""
    return without_literals("".join(linecache.getlines(file)))


def described(frame: Frame) -> list[Any]:
    """The trace holds no source. The checksum lets a report show the line only if it has not been edited."""
    kind, file, line, function = frame
    if kind != USER:
        return [file.rpartition(_INSTALL_FOLDER)[2], line, function, 0]
    checksum = line_checksum("".join(_shown_lines(file)[line - 1 : line]))
    return [_from_job_folder(file), line, function, checksum]


def file_digests(frames: Iterable[Frame]) -> dict[str, str]:
    """For the user's files. The dashboard shows a whole file only if it has the digest that the job saw."""
    files = dict.fromkeys(frame.file for frame in frames if frame.kind == USER)
    return {_from_job_folder(file): file_digest(_shown_lines(file)) for file in files}


def _from_job_folder(file: str) -> str:
    return file.removeprefix(os.getcwd() + os.sep)
