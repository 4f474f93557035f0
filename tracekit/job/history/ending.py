"""How a job ended, where it did not end well."""

import signal
from dataclasses import dataclass
from enum import Enum

from tracekit.job.hang.activity import short_place
from tracekit.job.history.crash import Crash, Departure, Way
from tracekit.text import plural, rank_list, shorten
from tracekit_collectors.protocol.live import OUT_OF_MEMORY, TIMEOUT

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
        return self.outcome != Outcome.FAILED or bool(signal_name(self.status))


def signal_name(status: int) -> str:
    return _SIGNAL_NAMES.get(-status if status < 0 else status - _SHELL_SIGNAL_BASE, "")


def ending_text(ending: Ending, crash: Crash | None) -> str:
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
    if crash is not None and not (crash.is_alone and crash.first.status == ending.status < 0):
        # torchrun exits with 1 whatever killed a rank.
        tells_signal = signal_name(ending.status) and crash.first.rank_is_known
        how = "crashed" if crash.first.way == Way.SIGNAL and not tells_signal else _failure(ending.status)
        return f"The job {how}{when}. {crash_text(crash)}"
    also = ", and in `dmesg` for the OOM killer" if signal_name(ending.status) == "SIGKILL" else ""
    return f"The job {_failure(ending.status)}{when}. Look in its log for the cause{also}."


def crash_text(crash: Crash) -> str:
    first = crash.first
    who = rank_list(crash.ranks or [first.rank]).capitalize()
    if first.way == Way.COMMUNICATION:
        what = "timed out" if first.reason == TIMEOUT else "lost a peer"
        return f"{who} {what} in a collective{place_text(first)}. Nothing shows which rank is to blame."
    if first.way == Way.LEFT_EARLY:
        return f"{who} left the job while other ranks still had collectives to run."
    if first.way == Way.VANISHED:
        doubt = " Nothing shows which of them was first." if len(crash.ranks) > 1 else ""
        return f"{who} ended without an exception, as a killed process does.{doubt}"
    if first.way == Way.EXCEPTION:
        what = f"raised {shorten(first.exception, 60)}"
        what = f"ran out of memory and {what}" if first.reason == OUT_OF_MEMORY else what
    else:
        what = _failure(first.status) if first.way == Way.SIGNAL else f"exited with status {first.status}"
    subject = "The training process" if crash.is_alone else f"{who} failed first: it"
    subject = subject if first.rank_is_known else "Before it had joined the job, one of its processes"
    return f"{subject} {what}{place_text(first)}."


def place_text(departure: Departure) -> str:
    return f" at {short_place(departure.site)}" if departure.site else ""


def end_of_hang_text(ending: Ending) -> str:
    """For a job whose hang has been told."""
    if ending.outcome == Outcome.FAILED:
        return f"In the end the job {_failure(ending.status)}."
    return (
        f"In the end the job {'was interrupted' if ending.outcome == Outcome.INTERRUPTED else 'fell silent'}."
    )


def _failure(status: int) -> str:
    name = signal_name(status)
    if status < 0:
        return f"was killed by {name or f'signal {-status}'}"
    return f"failed with exit status {status}" + (f" ({name})" if name else "")
