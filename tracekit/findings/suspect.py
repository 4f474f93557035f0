"""What a rule hands back: a finding that has yet to be priced."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from tracekit.findings.finding import Basis, Finding
from tracekit.replay.changes import Change
from tracekit.replay.simulate import Edit, Replay


@dataclass(frozen=True)
class Settings:
    """Changes of configuration that might fix a fault. Replay picks the one to advise."""

    advice: list[tuple[Change, str]]  # each change with the advice that makes it; the easiest come first
    evidence: str  # the finding's evidence, without any word of a ceiling
    ceiling_ns: float = 0  # the time at stake; a change must save a fair part of it to count as the fix
    otherwise: str = ""  # the advice if none does; without it the suspect is dropped


@dataclass(frozen=True, kw_only=True)
class Suspect(Finding):
    bound_ns: float  # the saving where there is no replay, and a cap on it unless the basis is REPLAY
    claim: pd.DataFrame | None = None  # its part of the account, which later rules no longer see
    repair: Callable[[Replay], Edit] | None = None  # None where replay cannot model it
    basis: Basis = Basis.REPLAY
    named_ns: float = math.inf  # the time per step that the title names
    why_more: str = "other work waits behind it"  # completes "A fix can save more ..., because"
    removes_named: bool = False  # whether the repair takes away all the time that the title names
    settings: Settings | None = None
    least_ns: float = 0  # a smaller saving is no finding, even if it reaches `MIN_SAVING_SHARE`
