"""Reading a gate, such as `step>5%`, as people type it."""

import re
from dataclasses import dataclass

from tracekit.diff.counts import COUNTS
from tracekit.errors import TracekitError
from tracekit.model.terms import Cause, Phase

PEAK_MEMORY = "peak_memory"
_GATE = re.compile(r"\s*(.+?)\s*(>=?|≥)\s*([-+]?(?:\d{1,15}(?:\.\d*)?|\.\d+))\s*(%|[^\W\d]*)\s*")
# The units in which a limit may be given, beside `%`, as multiples of the table's own.
_TIME_UNITS = {"ns": 1e-3, "us": 1.0, "µs": 1.0, "ms": 1e3, "s": 1e6}
_BYTE_UNITS = {"": 1.0, "B": 1.0, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "kB": 1e3, "MB": 1e6, "GB": 1e9}
_OTHER_UNITS = {
    **{name: {"": 1.0} for name in COUNTS},
    "flops": {"": 1.0, "GFLOP": 1e9, "TFLOP": 1e12},
    "collective_bytes": _BYTE_UNITS,
    PEAK_MEMORY: _BYTE_UNITS,
}
# The table and the row that each name stands for.
_ROWS = {
    "step": ("step", "step"),
    "exposed_comm": ("step", "exposed_comm"),
    **{cause.word: ("causes", cause.word) for cause in Cause if cause != Cause.MEMORY},
    "memory_copies": ("causes", Cause.MEMORY.word),
    **{phase: ("phases", phase) for phase in Phase.words()},
    **{name: ("counts", name) for name in COUNTS},
    PEAK_MEMORY: (PEAK_MEMORY, PEAK_MEMORY),
}
SEARCHED = {"class": "classes", "kernel": "kernels", "operator": "operators", "collective": "collectives"}
_MEMORY = "`peak_memory` for the most memory in use, or `memory_copies` for the time in exposed copies"
_COMM = "`exposed_comm` for its exposed time, `comm_wait` for the wait in it, or `collective_bytes`"
_AMBIGUOUS = {
    **dict.fromkeys(("memory", "mem", "class:memory"), _MEMORY),
    **dict.fromkeys(("comm", "communication", "class:communication"), _COMM),
}


@dataclass(frozen=True)
class Gate:
    text: str
    table: str
    name: str  # of a row; in a table of `SEARCHED`, a part of the names of some rows
    limit: float  # in the table's unit, or a share of the earlier run's figure
    is_share: bool
    fails_at_limit: bool  # written with `>=`


def parse_gate(text: str) -> Gate:
    found = _GATE.fullmatch(text)
    if not found:
        raise TracekitError(
            f"--fail-if cannot read `{text}`. Write it like 'step>5%', 'comm_wait>2ms' or 'launches>100', in "
            "quotes: a shell takes a bare > for a redirection."
        )
    subject, sign, number, unit = found.groups()
    table, name = _subject(subject, text)
    units = _OTHER_UNITS[name] if table in ("counts", PEAK_MEMORY) else _TIME_UNITS
    # Case folding also makes one letter of the micro sign and the Greek mu.
    scale = {known.casefold(): scale for known, scale in units.items()}.get(unit.casefold())
    if scale is None and unit != "%":
        choices = ", ".join(known or "a plain number" for known in units)
        raise TracekitError(f"--fail-if cannot read the limit in `{text}`. Give it in %, or in: {choices}.")
    limit = float(number) / 100 if scale is None else float(number) * scale
    return Gate(text.strip(), table, name, limit, is_share=unit == "%", fails_at_limit=sign != ">")


def _subject(subject: str, text: str) -> tuple[str, str]:
    """The table, and the name to look for in it."""
    word = subject.lower()
    prefix, _, name = (part.strip() for part in subject.partition(":"))
    if word in _AMBIGUOUS:
        raise TracekitError(
            f"--fail-if `{text}`: `{subject}` could mean several things. Use {_AMBIGUOUS[word]}."
        )
    if word in _ROWS:
        return _ROWS[word]
    if name and prefix.lower() in SEARCHED:
        return SEARCHED[prefix.lower()], name
    choices = ", ".join([*_ROWS, *(f"{prefix}:TEXT" for prefix in SEARCHED)])
    raise TracekitError(f"--fail-if `{text}`: there is no `{subject}`. Choose among {choices}.")
