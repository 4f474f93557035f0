"""The folder that all trials of one command share, and the environment that makes a launch a trial."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tracekit.bench.plan import STARTS_ELSEWHERE, Variant
from tracekit.bench.processes import open_files
from tracekit.collect.supervise import BOOT_FOLDER
from tracekit_collectors.protocol import trial

_ANNOUNCE = "import sys; from tracekit_collectors.trial.shell_tools import announce; announce(*sys.argv[1:])"
_REFUSAL = (
    "A trial may not run {}, since what that starts could not be kept from writing checkpoints. "
    "Run tracekit inside the container, allocation or host."
)
_SETS_PYTHONPATH = re.compile(r"(?<![\w$-])PYTHONPATH=")


class Workplace:
    def __init__(self, folder: Path, writable: Sequence[Path]) -> None:
        self.folder = folder.resolve()
        self.journal = self.folder / "journal"
        self.journal.touch()
        self.home = os.path.realpath(".")
        self.writable = [os.path.realpath(path.expanduser()) for path in writable]
        self._tools = self.folder / "bin"
        self._tools.mkdir()
        for tool in trial.SHELL_TOOLS:
            if real := shutil.which(tool):
                python = shlex.join([sys.executable, "-c", _ANNOUNCE, tool])
                check = f'PYTHONPATH={shlex.quote(str(BOOT_FOLDER))} {python} "$@" </dev/null'
                self._add_tool(tool, f'{check} && exec {shlex.quote(real)} "$@"')
        for tool in filter(shutil.which, STARTS_ELSEWHERE):  # for a script or a launcher that calls them
            self._add_tool(tool, f"echo {shlex.quote(_REFUSAL.format(tool))} >&2; exit 126")

    def _add_tool(self, name: str, script: str) -> None:
        (self._tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (self._tools / name).chmod(0o700)

    def environment(self, variant: Variant, orders: trial.Orders) -> dict[str, str]:
        environment = {**os.environ, **variant.environment, trial.TRIAL_VARIABLE: orders.to_json()}
        environment["PATH"] = os.pathsep.join([str(self._tools), environment.get("PATH", os.defpath)])
        return environment

    def undo(self, save: str | None) -> None:
        """Removes what the last trial created, but for its logs. `save` is the path that it was to write.

        The trial's processes are gone, so a file that is still open has been taken over by another job.
        """
        save_folder = None if save is None else os.path.dirname(save)
        kept = []
        created = trial.read_journal(str(self.journal))
        taken_over = open_files() if {trial.FILE, trial.LOG} & set(created.values()) else set()
        for path, kind in reversed(created.items()):
            if path in taken_over:
                continue
            beside_the_save = save_folder not in (None, self.home) and os.path.dirname(path) == save_folder
            with suppress(OSError):
                if kind == trial.LOG and not beside_the_save:
                    kept.append(trial.journal_line(path, kind))
                elif kind == trial.FOLDER:
                    os.rmdir(path)
                elif kind == trial.TEMPORARY and os.path.isdir(path):
                    shutil.rmtree(path)
                else:
                    os.unlink(path)
        self.journal.write_text("".join(reversed(kept)), encoding="utf-8")


def command_line(variant: Variant) -> list[str]:
    """A command that sets PYTHONPATH would drop the collector from it."""
    if isinstance(variant.command, str):
        ours = f"PYTHONPATH={shlex.quote(str(BOOT_FOLDER))}:"
        return ["/bin/sh", "-c", _SETS_PYTHONPATH.sub(lambda _: ours, variant.command)]
    return [re.sub("^PYTHONPATH=", lambda _: f"PYTHONPATH={BOOT_FOLDER}:", word) for word in variant.command]
