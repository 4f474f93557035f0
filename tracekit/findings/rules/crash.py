"""A job that crashed: the rank that failed first. No saving can be given."""

from tracekit.findings.finding import Finding
from tracekit.job.account.user_lines import LineTime
from tracekit.job.history.crash import Crash, Way
from tracekit.job.history.ending import crash_text, place_text, signal_name
from tracekit.text import rank_list
from tracekit_collectors.protocol.live import OUT_OF_MEMORY

_FAULT_IN_NATIVE_CODE = "Rerun with PYTHONFAULTHANDLER=1, which prints the line at which native code failed."
_ADVICE_BY_SIGNAL = {
    "SIGKILL": "Look in the host's `dmesg` for the OOM killer, and in the scheduler's log for a limit.",
    "SIGABRT": "Look in the job's log for the C++ error. If that is a timeout of NCCL's, this rank only "
    "waited for another: rerun with a --hang-after below that timeout.",
    "SIGBUS": "Check that /dev/shm has room for the loader's batches, and that no mapped file was cut short.",
    "SIGSEGV": _FAULT_IN_NATIVE_CODE,
    "SIGILL": _FAULT_IN_NATIVE_CODE,
    "SIGFPE": _FAULT_IN_NATIVE_CODE,
}


def finding(crash: Crash) -> Finding:
    return Finding(
        kind="crash",
        cause=crash.first.way.value,
        ranks=list(crash.ranks),
        title=crash_text(crash).removesuffix("."),
        evidence=_evidence(crash),
        advice=_advice(crash),
        sites=(LineTime(crash.first.site, 0),) if crash.first.site else (),
    )


def peers_text(crash: Crash) -> str:
    sentences = []
    if crash.alike:
        sentences.append(f"{rank_list(crash.alike).capitalize()} then failed in the same way.")
    if crash.victims and crash.ranks:
        who = rank_list(victim.rank for victim in crash.victims).capitalize()
        sentences.append(f"{who} failed only as a result, in a collective{place_text(crash.victims[0])}.")
    return " ".join(sentences)


def _evidence(crash: Crash) -> str:
    sentences = [peers_text(crash)]
    if crash.first.exception:
        sentences.append("The exception's message is not stored, since it may hold secrets.")
    elif crash.first.way == Way.SIGNAL:
        sentences.append("A signal leaves no traceback, so the line is unknown.")
    return " ".join(filter(None, sentences)) or "No exception was seen, on this rank or before it."


def _advice(crash: Crash) -> str:
    first, who = crash.first, rank_list(crash.ranks or [crash.first.rank])
    if first.reason == OUT_OF_MEMORY:
        return "Use a smaller batch with gradient accumulation, or checkpoint the activations."
    if first.way == Way.SIGNAL:
        return _ADVICE_BY_SIGNAL.get(
            signal_name(first.status), "Find who sent it, as in the scheduler's log."
        )
    if first.way == Way.VANISHED:
        return (
            f"Look in the launcher's log for the signal that ended {who}, and in `dmesg` for the OOM killer."
        )
    if first.way == Way.LEFT_EARLY:
        return (
            f"Find why {who} left: an exception that was caught, or fewer batches than the other ranks have."
        )
    if first.way == Way.COMMUNICATION:
        return (
            "Look at the other ranks' logs and at the network. To see what each rank is doing, rerun with "
            "a --hang-after below the process group's timeout."
        )
    if first.way == Way.EXIT:
        return f"Look in the log of {who} for why it gave up."
    if crash.is_alone or not crash.ranks:
        return "Read the traceback in the job's log."
    if crash.is_alone or not first.rank_is_known:
        return "Read the traceback in the job's log."
    return f"Read the traceback of {who} in the job's log, and pass over those that follow from it."
