"""Decides what a trial may do to each file, and ends the trial before it does anything else.

| the job is about to | and so |
|---|---|
| change its own temporary files, a library's cache, or what `--writable` names | it does |
| make a folder or a new text file | it does, and the journal says whether that is undone afterwards |
| append to a text file that does not lie beside checkpoints | it does |
| change any other text file | it gets a private copy |
| hand a path beside checkpoints to another program | the trial ends |
| write anything else, or remove or rename what was there before | the trial ends |
"""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from tracekit_collectors.protocol import trial
from tracekit_collectors.protocol.trial import Orders, is_within
from tracekit_collectors.trial import places
from tracekit_collectors.trial.waiting import wait_to_be_killed


class FileGuard:
    """Paths are absolute, with their folders' links resolved."""

    def __init__(self, orders: Orders) -> None:
        self.is_training: Callable[[], bool] = lambda: False
        self.hand_over: Callable[[], object] = lambda: None
        self.thread = threading.local()  # While its `exempt` is true, a thread's calls are not looked at.
        self._orders = orders
        self._allowed = [orders.folder, orders.journal, *orders.writable]
        self._copies = os.path.join(orders.folder, trial.SCRATCH, "copies")
        self._decided: dict[tuple[object, ...], str | None] = {}

    def opening(self, path: str, *, text: bool, appends: bool, can_divert: bool) -> str | None:
        """Before a file is opened for writing. Returns the private copy to open instead, if any.

        Deciding takes a millisecond, which a job that opens its log in every step pays only once.
        """
        key = (path, text, appends, can_divert, self.is_training())
        if key not in self._decided:
            self._decided[key] = self._decide(path, text=text, appends=appends, can_divert=can_divert)
        return self._decided[key]

    def _decide(self, path: str, *, text: bool, appends: bool, can_divert: bool) -> str | None:
        name = os.path.basename(path)
        exists = os.path.exists(path)
        if (exists and not os.path.isfile(path)) or self.is_free(path):
            return None
        if can_divert and (".tfevents." in name or os.path.exists(self._copies + path)):
            return self._copy(path, keep_content=False)
        if places.is_lock(path):
            self.creating(path, trial.FILE)
            return None
        if not (text or name.endswith(places.TEXT_SUFFIXES)):
            self.end("write", path)
        is_log = appends or name.endswith(places.LOG_SUFFIXES)
        named = any(map(places.is_checkpoint_name, path.split(os.sep)[-2:])) and self._is_sensitive(path)
        if named and not is_log and self.is_training():
            self.end("write", path)
        if not exists:
            stays = not self._is_sensitive(path) and os.path.dirname(path) not in self._journal()
            self.creating(path, trial.LOG if stays else trial.FILE)
        elif path not in self._journal() and (not appends or self._is_sensitive(path)):
            if not can_divert:
                self.end("write", path)
            return self._copy(path, keep_content=not appends)
        return None

    def copy_to_read(self, path: str) -> str | None:
        """The job reads back what it wrote, such as a configuration. This path need not be resolved."""
        if not os.path.exists(self._copies):
            return None
        if not os.path.exists(os.path.join(self._copies, ".names", os.path.basename(path))):
            return None  # Resolving a path is slow, and a loader may open thousands per step.
        copy = self._copies + os.path.realpath(path)
        return copy if os.path.isfile(copy) else None

    def making_folder(self, path: str) -> None:
        if os.path.lexists(path) or self.is_free(path):
            return
        if self.is_training() and places.is_checkpoint_name(os.path.basename(path)):
            self.end("create", path)
        self.creating(path, trial.FOLDER)

    def writing(self, path: str) -> None:
        """Before a write that cannot be diverted."""
        if not self.is_free(path):
            self.end("write", path)

    def redirecting(self, path: str, *, appends: bool) -> None:
        """Before a shell's `>` or `>>`. Away from checkpoints, the file is taken for a log."""
        if self._is_sensitive(path):
            self.opening(path, text=not self.is_training(), appends=appends, can_divert=False)

    def handing_to(self, program: str, path: str) -> None:
        """Before a program that may do anything is given the path."""
        is_near = self._is_sensitive(os.path.join(path, "any") if os.path.isdir(path) else path)
        if is_near and not self.is_free(path):
            self.end(f"run {program} on", path)

    def removing(self, path: str, verb: str = "remove") -> None:
        is_ours = self.is_free(path) or places.is_lock(path) or path in self._journal()
        if os.path.lexists(path) and not is_ours:
            self.end(verb, path)

    def renaming(self, source: str, target: str) -> None:
        if not os.path.lexists(source):
            return
        self.removing(source, "move")
        self.removing(target, "replace")
        if not self.is_free(target):
            is_own_text = self._journal().get(source) in (trial.LOG, trial.FILE)
            if not is_own_text:
                self.end("write", target)
            self.opening(target, text=True, appends=False, can_divert=False)

    def linking(self, path: str) -> None:
        if not self.is_free(path):
            self.creating(path, trial.FILE)

    def creating(self, path: str, kind: str) -> None:
        """The entry comes first, so that no kill leaves a file without one."""
        if not os.path.lexists(path):
            with open(self._orders.journal, "a", encoding="utf-8") as journal:
                journal.write(trial.journal_line(path, kind))

    def is_free(self, path: str) -> bool:
        if any(is_within(path, folder) for folder in self._allowed) or path.startswith(("/proc/", "/sys/")):
            return True
        temporary = (made for made, kind in self._journal().items() if kind == trial.TEMPORARY)
        return any(is_within(path, made) for made in temporary) or places.is_in_a_cache(path)

    def end(self, verb: str, path: str) -> NoReturn:
        self.thread.exempt = True
        self._orders.report(trial.SAVE, {"verb": verb, "path": path, "site": _users_line()})
        self.hand_over()
        self._orders.report(trial.SETTLED, None)
        wait_to_be_killed(self._orders)

    def _is_sensitive(self, path: str) -> bool:
        return places.is_beside_checkpoints(path, self._orders.home)

    def _journal(self) -> dict[str, str]:
        """Read anew each time, since all processes of the trial add to it."""
        return trial.read_journal(self._orders.journal)

    def _copy(self, path: str, *, keep_content: bool) -> str:
        copy, names = self._copies + path, os.path.join(self._copies, ".names")
        for folder in (os.path.dirname(copy), names):
            os.makedirs(folder, exist_ok=True)
        open(os.path.join(names, os.path.basename(path)), "a").close()
        if keep_content:
            with suppress(OSError):
                shutil.copyfile(path, copy)
        return copy


def _users_line() -> str | None:
    libraries = (sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(__file__)), "<")
    frame = sys._getframe()
    while frame.f_back is not None:
        frame = frame.f_back
        file = frame.f_code.co_filename
        if not file.startswith(libraries) and "-packages" not in file:
            return f"{os.path.basename(file)}:{frame.f_lineno}"
    return None
