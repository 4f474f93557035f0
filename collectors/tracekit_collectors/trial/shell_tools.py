"""Brings what `rm`, `mv` and their kin are about to do before the guard, as Python's own calls would.

A trial's PATH begins with a script for each tool, which runs `announce` and then the tool itself.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

_NO_FOLDER = -1  # in place of a folder's descriptor


def announce(tool: str, *words: str) -> None:
    paths = [word for word in words if not word.startswith("-")]
    if tool in ("rm", "rmdir", "unlink"):
        for path in paths:
            sys.audit("os.remove", path, _NO_FOLDER)
    elif tool == "mkdir":
        for folder in (each for path in map(Path, paths) for each in (*reversed(path.parents), path)):
            sys.audit("os.mkdir", folder, 0o777, _NO_FOLDER)
    elif paths:
        target = paths.pop(paths.index(words[words.index("-t") + 1]) if "-t" in words[:-1] else -1)
        for source in paths:
            inside = os.path.join(target, os.path.basename(source.rstrip(os.sep)))
            _announce_copy(tool, source, inside if os.path.isdir(target) else target)


def _announce_copy(tool: str, source: str, target: str) -> None:
    if tool == "mv":
        sys.audit("os.rename", source, target, _NO_FOLDER, _NO_FOLDER)
    elif tool == "ln":
        sys.audit("os.remove", target, _NO_FOLDER)
        sys.audit("os.symlink", source, target, _NO_FOLDER)
    elif tool == "cp" and os.path.isfile(source):
        sys.audit("open", target, None, os.O_WRONLY)
    else:
        sys.audit("os.truncate", target, 0)
