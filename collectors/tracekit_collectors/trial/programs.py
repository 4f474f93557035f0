"""The programs that a job starts, whose own calls we cannot see. They are judged by their command lines."""

from __future__ import annotations

import glob
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tracekit_collectors.protocol.trial import SHELL_TOOLS
from tracekit_collectors.trial.file_calls import entry_at, file_at, unwatched
from tracekit_collectors.trial.file_guard import FileGuard
from tracekit_collectors.trial.shell_tools import announce

_SHELLS = ("sh", "bash", "dash", "zsh")
_CHANGE_NO_CHECKPOINT = re.compile(
    r"python[\d.]*|torchrun"  # which are guarded themselves
    r"|ls|du|df|cat|head|tail|wc|grep|stat|file|test|echo|printf|\w+sum|git|ffprobe|nvidia-smi"
    r"|(.*-)?(cc|gcc|[cg]\+\+|clang(\+\+)?|nvcc|hipcc|ptxas|ld|ninja)(-[\d.]+)?"
)
_OPERATORS = set("();<>|&\n")


def watch(guard: FileGuard) -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.system":
            _check_script(guard, os.fsdecode(arguments[0]), ".")
        elif event in ("subprocess.Popen", "os.posix_spawn", "os.exec"):
            folder = arguments[2] if event == "subprocess.Popen" else None
            _check(guard, [os.fsdecode(word) for word in arguments[1]], os.fsdecode(folder or "."))

    sys.addaudithook(audit)


def _check(guard: FileGuard, command: Sequence[str], folder: str) -> None:
    program, *words = command or [""]
    name = os.path.basename(program)
    if name in _SHELLS and "-c" in words[:-1]:
        _check_script(guard, words[words.index("-c") + 1], folder)
    elif name in SHELL_TOOLS:
        if name != program:  # Otherwise it is found through PATH, and announces itself.
            announce(name, *(word if word.startswith("-") else os.path.join(folder, word) for word in words))
    elif not _CHANGE_NO_CHECKPOINT.fullmatch(name) and (guard.is_training() or "-delete" in words):
        # Before the first step, it is more likely a launcher that hands the path on.
        for word in words:
            path = word.rpartition("=")[2]
            if path and not path.startswith("-") and "://" not in path:
                unwatched(guard, _check_path, guard, name, path, folder)


def _check_path(guard: FileGuard, program: str, word: str, folder: str) -> None:
    path = entry_at(os.path.join(folder, word))
    if os.path.lexists(path) or (os.path.isdir(os.path.dirname(path)) and re.search(r"[./]", word)):
        guard.handing_to(program, path)


def _check_script(guard: FileGuard, script: str, folder: str) -> None:
    command: list[str] = []
    tokens = _tokens(script)
    for token in tokens:
        if not token or not set(token) <= _OPERATORS:
            expanded = os.path.expanduser(os.path.expandvars(token))
            is_pattern = not set(expanded).isdisjoint("*?[")
            command += (is_pattern and glob.glob(os.path.join(folder, expanded))) or [expanded]
        elif ">" in token:
            target = os.path.expanduser(os.path.expandvars(next(tokens, "")))
            if not token.endswith("&"):  # as in `2>&1`
                unwatched(guard, _check_output, guard, os.path.join(folder, target), ">>" in token)
        else:
            _check(guard, command, folder)
            if command[:1] == ["cd"]:
                folder = os.path.join(folder, command[-1])
            command = []
    _check(guard, command, folder)


def _check_output(guard: FileGuard, path: str, appends: bool) -> None:
    guard.redirecting(file_at(path), appends=appends)


def _tokens(script: str) -> Iterator[str]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars="".join(_OPERATORS))
    lexer.whitespace, lexer.whitespace_split = " \t", True
    try:
        return iter(list(lexer))
    except ValueError:  # An open quote, as a here-document may have.
        return iter(script.split())
