"""How a job ended, where it did not end well."""

import signal
from dataclasses import dataclass
from enum import Enum

from tracekit.text import plural

_SIGNAL_NAMES = {int(number): number.name for number in signal.Signals}
_SHELL_SIGNAL_BASE = 128  # A shell exits with this plus the signal that killed its command.


class Outcome(Enum):
    FAILED = "failed"  # with an exit status, or by a signal
    INTERRUPTED = "interrupted"  # by Ctrl-C or a scheduler, whatever status it then exited with
    VANISHED = "vanished"  # together with `collect`


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    status: int = 0  # of a job that failed; negative for a signal
    steps_done: int | None = None
    steps_are_exact: bool = False  # Heartbeats are some steps apart, and a killed rank writes no last one.

    @property
    def is_from_outside(self) -> bool:
        """Whether something other than the job's own code may have ended it."""
        return self.outcome != Outcome.FAILED or bool(_signal_name(self.status))


def _signal_name(status: int) -> str:
    return _SIGNAL_NAMES.get(-status if status < 0 else status - _SHELL_SIGNAL_BASE, "")


def ending_text(ending: Ending) -> str:
    """The verdict's first sentences."""
    when = ""
    if ending.steps_done == 0:
        when = " before its first step had ended" if ending.steps_are_exact else ""
    elif ending.steps_done is not None:
        when = f" after {'' if ending.steps_are_exact else 'at least '}{plural(ending.steps_done, 'step')}"
    if ending.outcome == Outcome.INTERRUPTED:
        return f"The job was interrupted{when}."
    if ending.outcome == Outcome.VANISHED:
        return f"The job fell silent{when}, and left no exit status. It was probably killed with `collect`."
    also = ", and in `dmesg` for the OOM killer" if _signal_name(ending.status) == "SIGKILL" else ""
    return f"The job {_failure(ending.status)}{when}. Look in its log for the cause{also}."


def end_of_hang_text(ending: Ending) -> str:
    """For a job whose hang has been told."""
    if ending.outcome == Outcome.FAILED:
        return f"In the end the job {_failure(ending.status)}."
    return (
        f"In the end the job {'was interrupted' if ending.outcome == Outcome.INTERRUPTED else 'fell silent'}."
    )


def _failure(status: int) -> str:
    name = _signal_name(status)
    if status < 0:
        return f"was killed by {name or f'signal {-status}'}"
    return f"failed with exit status {status}" + (f" ({name})" if name else "")
