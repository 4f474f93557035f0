"""Why a trial gave nothing to compare, as a sentence with the remedy."""

import os
import re
import signal
from collections.abc import Sequence
from typing import Any

from tracekit.bench.trials import Ending, Outcome
from tracekit.text import plural, printable, shorten
from tracekit_collectors.protocol.source_code import HIDDEN

_OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemoryError|\bMemoryError|can't allocate memory|bad_alloc")
_KILLED = re.compile(r"Signal 9 \(SIGKILL\)|terminated with signal SIGKILL")
_ERROR_LINE = re.compile(r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)
# What a launcher and the other ranks say when one rank fails.
_ECHOES = re.compile(r"ChildFailedError|ProcessRaisedException|Connection (closed|reset) by peer")
_LONGEST_QUOTE = 200


def failure(outcome: Outcome, *, counts_steps: bool = True) -> str | None:
    """What went wrong, however many steps came before. Only ranks that are timed count their steps."""
    when = _when(outcome) if counts_steps else "while it was profiled"
    for record in outcome.records:
        if "error" in record:
            return f"It could not be timed, since the collector failed ({record['error']})."
    if outcome.ending is Ending.UNGUARDED:
        return (
            "It was ended at once, since it runs Python without tracekit's collector, which could then not "
            "keep it from saving. Drop `-I`, `-E` or `-S`, and have scripts only add to PYTHONPATH."
        )
    if outcome.ending is Ending.HUNG:
        return (
            f"It hung {when}: no step ended for {outcome.quiet_seconds:.0f} s. "
            "If it was only slow, give a larger `--hang-after`."
        )
    if outcome.ending is not Ending.EXITED or not outcome.status:
        return None
    last_line = _last_line(outcome.log)
    last_words = _quoted(last_line, outcome.secrets)
    if _OUT_OF_MEMORY.search(last_line):
        return f"It ran out of memory {when}: {last_words}"
    if outcome.status in (-signal.SIGKILL, 128 + signal.SIGKILL) or _KILLED.search(outcome.log):
        return f"It was killed {when} by SIGKILL, as happens when the host runs out of memory."
    how = f"signal {-outcome.status}" if outcome.status < 0 else f"exit status {outcome.status}"
    return f"It crashed {when}, with {how}" + (f": {last_words}" if last_words else ".")


def too_few_steps(outcome: Outcome, least: int) -> str:
    steps = plural(outcome.steps, "step")
    if outcome.save is not None:
        return (
            f"It was ended {_when(outcome)}, as it was about to {save_text(outcome.save)}. That leaves too "
            f"few steps; {least} are needed. Have it save later or not at all, or, if that is no checkpoint, "
            "allow it with `--writable PATH`."
        )
    if outcome.steps:
        return f"It ended after {steps}, which is too few; {least} are needed. Let it train for longer."
    if not outcome.saw_python:
        return "It ended without starting Python. Give the job as you run it."
    return "It ended, and no training step was seen. If it runs no backward pass, try `--step-on forward`."


def save_text(save: dict[str, Any]) -> str:
    """As in `write out/model.pt (train.py:40)`."""
    path = str(save["path"]).removeprefix(os.path.realpath(".") + os.sep)
    return printable(f"{save['verb']} {path}" + (f" ({save['site']})" if save["site"] else ""))


def _when(outcome: Outcome) -> str:
    return f"after {plural(outcome.steps, 'step')}" if outcome.steps else "before its first step"


def _last_line(log: str) -> str:
    errors = [line for line in _ERROR_LINE.findall(log) if not _ECHOES.search(line)]
    lines = errors or log.strip().splitlines() or [""]
    return str(lines[-1].strip())


def _quoted(line: str, secrets: Sequence[str]) -> str:
    """An error often repeats the command's words, as argparse does for an option that it does not know."""
    for secret in secrets:
        line = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", HIDDEN, line)
    return shorten(printable(line), _LONGEST_QUOTE)
