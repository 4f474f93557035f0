"""A finding, and the table of them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePath
from typing import Any

import pandas as pd

from tracekit.findings.remedy import choices_in
from tracekit.job.account.user_lines import LineTime
from tracekit.model.table import Table

FINDINGS = Table(
    "findings",
    "What is worth fixing, the largest saving first. Savings under 3% of the step are left out.",
    {
        "kind": "The kind of fault; `hotspot` for a large cost that no rule knows.",
        "cause": "For a straggler, the kind that the fault would have on all ranks, or `extra_work` for "
        "work that only it does. For a spike, a drift or a slowdown, the kind of fault in the slow steps "
        "where that is known, or `throttled`. For a hang, "
        "`missing_rank`, `dead_rank`, `mismatched_order`, `mismatched_sizes`, `stuck_device` or "
        "`stuck_host`. For a crash, `exception`, `signal`, `exit`, `vanished`, `left_early` or "
        "`communication`. For `out_of_memory`, `full`, `fragmentation`, `limit`, `growth` or `killed`. For "
        "`memory_growth`, `device`, `host` or `workers`. Else the same as `kind`.",
        "ranks": "The ranks that have it, most to blame first.",
        "saving_us": "By how much the mean step would shrink; null for `out_of_memory`, `memory_growth`, "
        "a hang, a crash and `duplicate_data`. "
        "Work between steps, such as evaluation, is spread over all steps.",
        "saving_basis": "`replay` where replay models the advised change; `bound` where it takes the "
        "whole cost away, which a real fix seldom does; `estimate` where it rests on facts from outside the "
        "trace. In the order, an estimate counts a third.",
        "title": "The finding in a sentence.",
        "evidence": "The numbers behind it.",
        "advice": "What to do.",
        "sites": "The innermost frames in the user's own code, the costliest first; empty if unknown. Each "
        "has `file`, `line`, `function` and `time_us`, its part of the finding's time per step.",
        "id": "The same for the same fault in another recording of the job: the kind, the cause, and where "
        "a kind can come twice, what it is about. It holds no time, rank or line number.",
        "fix": "The advice as data. Either each `setting` that it changes, with its `value` (null unsets a "
        "variable) and the `code` that sets it in the job's framework; or the `file` and `line` to change. "
        "Empty if it names neither.",
    },
    "Nothing would save 3% of the step, or events are missing so that the traces cannot tell.",
)


OUT_OF_MEMORY, MEMORY_GROWTH = "out_of_memory", "memory_growth"
# These are about how the job ended, or will end, and say nothing of its steps' time.
ENDING_KINDS = ("crash", "hang", OUT_OF_MEMORY, MEMORY_GROWTH)
PERIODIC_SPIKE = "periodic_spike"
# These come from the job's wall time, each from one part of it, and not from a window.
WALL_TIME_PARTS = {
    "evaluation": "evaluation",
    "frequent_checkpoints": "checkpoints",
    "epoch_start": "epoch_start",
}
# These are not about the usual step. Their savings are means over all of the job's steps.
WHOLE_JOB_KINDS = (*WALL_TIME_PARTS, PERIODIC_SPIKE, "spikes", "drift", "slowdown")


class Basis(Enum):
    """What a saving rests on. The value is the finding's `saving_basis`."""

    REPLAY = "replay"  # the repair is the very change that is advised
    BOUND = "bound"  # the repair is an ideal that the advised change may not reach
    ESTIMATE = "estimate"  # it rests on facts from outside the trace, such as a GPU's peak speed


@dataclass(frozen=True)
class Finding:
    """One that is no share of a step, such as a hang, has no saving and no basis."""

    kind: str
    ranks: list[int]
    title: str  # one sentence, without its full stop
    evidence: str
    advice: str
    sites: tuple[LineTime, ...] = ()
    cause: str = ""  # where it differs from the kind
    saving_ns: float = float("nan")
    basis: Basis | None = None
    subject: str = ""  # tells it from others of its kind, and is the same in another recording


class FixOutput(dict[str, Any]):
    """An entry of a finding's `fix`. A table's cell shows it as `fused=True` or `train.py:41`."""

    def __str__(self) -> str:
        return str(self.get("code") or f"{self['file']}:{self['line']}")


def function_of(sites: tuple[LineTime, ...]) -> str:
    """A `subject` for a cost in the user's code. An edit elsewhere moves its line, but not its function."""
    return f"{PurePath(sites[0].site.file).name}:{sites[0].site.name}" if sites else ""


def findings_table(findings: Iterable[Finding] = ()) -> pd.DataFrame:
    findings = list(findings)
    rows = [
        vars(finding)
        | {
            "cause": finding.cause or finding.kind,
            "saving_basis": finding.basis.value if finding.basis else None,
            "advice": str(finding.advice),
            "sites": [site.as_output() for site in finding.sites],
            "id": its_id,
            "fix": _fix(finding),
        }
        for finding, its_id in zip(findings, _ids(findings), strict=True)
    ]
    return FINDINGS.frame(rows)


def _ids(findings: list[Finding]) -> list[str]:
    """Namesakes are numbered in the order of their lines, which does not change with their savings."""
    ids = [":".join(filter(None, dict.fromkeys((one.kind, one.cause, one.subject)))) for one in findings]
    lines = [one.sites[0].site.line if one.sites else 0 for one in findings]
    seen: Counter[str] = Counter()
    for index in sorted(range(len(ids)), key=lines.__getitem__):
        name = ids[index]
        seen[name] += 1
        if seen[name] > 1:
            ids[index] = f"{name}#{seen[name]}"
    return ids


def _fix(finding: Finding) -> list[FixOutput]:
    if choices := choices_in(finding.advice):
        return [FixOutput(setting=one.setting, value=one.value, code=one.code) for one in choices]
    return [FixOutput(file=site.file, line=site.line) for site, _ in finding.sites[:1]]
