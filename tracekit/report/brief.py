"""`analyze --json --brief`: the verdict, the findings and the warnings, small enough for an agent to read."""

from typing import Any

from tracekit import __version__
from tracekit.loaded import Loaded, has_traces, job_of, without_hang
from tracekit.report import whole_run
from tracekit.report.json_values import SCHEMA_VERSION, dumps, plain, records

MOST_BYTES = 7900  # as printed
_VERDICT_BYTES = 1200
_WARNINGS_BYTES = 2200
_TEXT_BYTES = 600
_SHORT_TEXT_BYTES = 240
_MOST_RANKS = 8
_MOST_SITES = 3
_FINDINGS_IN_FULL = 3  # These get their details before a further finding is listed.

Row = dict[str, Any]


def brief(run: Loaded) -> Row:
    traced = has_traces(run)
    head = {
        "schema_version": SCHEMA_VERSION,
        "tracekit_version": __version__,
        "verdict": whole_run.verdict(run),
        "simulated": traced and job_of(run).simulated,
        "world_size": job_of(run).world_size if traced else None,
        "typical_step_us": plain(without_hang(run).typical_step_us) if traced else None,
    }
    return fitted(head, records(run.findings()), records(run.warnings()))


def fitted(head: Row, findings: list[Row], warnings: list[Row]) -> Row:
    """What does not fit is dropped from the end, and counted in `left_out`."""
    report: Row = head | {
        "verdict": _clipped(head["verdict"], _VERDICT_BYTES),
        "findings": [],
        "warnings": _warnings(warnings),
    }
    report["left_out"] = {"findings": len(findings), "warnings": len(warnings) - len(report["warnings"])}
    listed: list[Row] = []

    def fits(rows: list[Row]) -> bool:
        return len(dumps(report | {"findings": rows})) <= MOST_BYTES

    for finding in findings:
        forms = [_outline(finding)]
        if len(listed) < _FINDINGS_IN_FULL:
            forms.insert(0, _in_full(finding))
        form = next((form for form in forms if fits([*listed, form])), None)
        if form is None:
            break
        listed.append(form)
    for index in range(len(listed)):
        fuller = [*listed[:index], _in_full(findings[index]), *listed[index + 1 :]]
        if fits(fuller):
            listed = fuller
    report["left_out"]["findings"] -= len(listed)
    return report | {"findings": listed}


def _warnings(warnings: list[Row]) -> list[Row]:
    """Messages are shortened before a warning is dropped, and a repeated code is dropped first."""
    first_of_code = {warning["code"]: warning for warning in reversed(warnings)}
    distinct = [warning for warning in warnings if first_of_code[warning["code"]] is warning]
    rows: list[Row] = []
    for chosen, most_bytes in ((warnings, _TEXT_BYTES), (distinct, _SHORT_TEXT_BYTES)):
        rows = [warning | {"message": _clipped(warning["message"], most_bytes)} for warning in chosen]
        if len(dumps(rows)) <= _WARNINGS_BYTES:
            break
    while len(dumps(rows)) > _WARNINGS_BYTES:
        rows.pop()
    return rows


def _outline(finding: Row) -> Row:
    return {
        **{key: finding[key] for key in ("id", "kind", "cause", "saving_us", "saving_basis", "fix")},
        "ranks": finding["ranks"][:_MOST_RANKS],
        "rank_count": len(finding["ranks"]),
        "title": _clipped(finding["title"], _SHORT_TEXT_BYTES),
    }


def _in_full(finding: Row) -> Row:
    texts = {key: _clipped(finding[key], _TEXT_BYTES) for key in ("title", "evidence", "advice")}
    return _outline(finding) | texts | {"sites": finding["sites"][:_MOST_SITES]}


def _clipped(text: str, most_bytes: int) -> str:
    """JSON takes up to twelve bytes for a character."""
    kept = text[:most_bytes]
    while len(dumps(kept)) > most_bytes:
        kept = kept[: len(kept) * 9 // 10]
    return text if kept == text else f"{kept}..."
