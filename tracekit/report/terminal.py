"""The report as plain text."""

import shlex
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import pandas as pd

from tracekit.findings.finding import ENDING_KINDS, WHOLE_JOB_KINDS
from tracekit.loaded import Loaded, cached, job_of
from tracekit.model.terms import CAUSE_WORDS, Mode
from tracekit.report import overview, peak_text, whole_run, whole_run_text
from tracekit.report.cells import heading
from tracekit.report.plain_text import grid, table_text, wrap
from tracekit.report.source_text import line_text
from tracekit.report.throughput import NOTHING_GIVEN, Given, basis_of
from tracekit.summary.attribution import NO_OPERATOR
from tracekit.tables.device.throughput import compute_times
from tracekit.text import duration, printable

# With these, the report fits on one screen.
_FINDINGS_IN_FULL = 2
_FINDINGS = 5
_RANKS = 8
_KERNELS = 4


def verdict_text(run: Loaded, width: int = 80) -> str:
    """The short form: the verdict, what its fix saves, and how."""
    if not whole_run.rests_on_traces(run):
        return whole_run_text.short_text(run, width)
    lines = [wrap(paragraph, width) for paragraph in whole_run.verdict_paragraphs(run)]
    has_ending = run.findings()["kind"].head(1).isin(ENDING_KINDS).any()
    if has_ending:  # Its fix follows, and the steps can wait.
        del lines[1:]
    for finding in run.findings().head(1).to_dict("records"):
        if finding["kind"] in WHOLE_JOB_KINDS:  # The verdict names only the usual step's.
            lines.append(wrap(f"{finding['title']}.", width))
        lines.append(line_text(run, finding, width, indent="  "))
        lines.append(wrap(f"Fix: {_fix(run, finding)}", width))
    cost = "" if has_ending else overview.profiler_line(run)
    return "\n".join(filter(None, [*lines, wrap(cost, width)]))


def report_text(run: Loaded, paths: Sequence[str], width: int = 80, given: Given = NOTHING_GIVEN) -> str:
    if not whole_run.rests_on_traces(run):
        return whole_run_text.report_text(run, width)
    return cached(run, f"text {paths} {width} {given}", lambda: _report_text(run, paths, width, given))


def _report_text(run: Loaded, paths: Sequence[str], width: int, given: Given) -> str:
    about = wrap(overview.about(run, given), width)
    blocks = [
        *(wrap(paragraph, width) for paragraph in whole_run.verdict_paragraphs(run, with_finding=False)),
        _findings(run, width),
        whole_run_text.wall_time_table(run, width),
        _ledger(run, width),
        _kernels(run, width),
        peak_text.terminal_block(run, width),
        whole_run_text.history_text(run, width),
    ]
    where = printable(shlex.join(paths)) if len(shlex.join(paths)) < width - 40 else "PATH"
    more = f"Next: tracekit whatif {where}; or dashboard, or --show TABLE"
    return "\n\n".join(filter(None, [*blocks, f"{about}\n{more}"]))


def _findings(run: Loaded, width: int) -> str:
    findings = run.findings().to_dict("records")
    blocks = [
        _in_full(run, number, finding, width)
        if number <= _FINDINGS_IN_FULL
        else _in_brief(run, number, finding, width)
        for number, finding in enumerate(findings[:_FINDINGS], 1)
    ]
    if len(findings) > _FINDINGS_IN_FULL:
        blocks.append(f"   (--show findings gives all {len(findings)} in full)")
    return "\n".join(blocks)


def _in_full(run: Loaded, number: int, finding: Mapping[Hashable, Any], width: int) -> str:
    """What is slow, the evidence, where, what to do, and what that gains."""
    lines = [
        wrap(f"{finding['title']} ({_kind(finding)}).", width, f"{number}. "),
        wrap(finding["evidence"], width, "   "),
        line_text(run, finding, width),
        wrap(_fix(run, finding), width, "   Fix: ", "   "),
    ]
    return "\n".join(filter(None, lines))


def _fix(run: Loaded, finding: Mapping[Hashable, Any]) -> str:
    saving = "" if finding["kind"] in ENDING_KINDS else f" The fix {overview.saving_text(run, finding)}."
    return f"{finding['advice']}{saving}"


def _in_brief(run: Loaded, number: int, finding: Mapping[Hashable, Any], width: int) -> str:
    saving = "" if finding["kind"] in ENDING_KINDS else f" A fix {overview.saving_text(run, finding)}."
    text = f"{finding['title']} ({_kind(finding)}).{saving}"
    return wrap(text, width, f"{number}. ")


def _kind(finding: Mapping[Hashable, Any]) -> str:
    kind, cause = finding["kind"], finding["cause"]
    return str(kind) if cause == kind else f"{kind}: {cause}"


def _ledger(run: Loaded, width: int) -> str:
    ledger = overview.ledger_rows(run, _RANKS)
    unit = duration(ledger["step_us"].max()).split()[1]
    scale = {"s": 1e6, "ms": 1e3, "us": 1.0}[unit]
    decimals = 1 if ledger["step_us"].max() >= 100 * scale else 2

    def number(column: str, value: float) -> str:
        if column.endswith("_us"):
            return f"{value / scale:.{decimals}f}"
        return str(value) if column == "rank" else "-" if pd.isna(value) else f"{value:.0%}"

    rows = [
        [number(str(column), value) for column, value in row.items()] for row in ledger.to_dict("records")
    ]
    short = {f"{cause}_us": words.heading for cause, words in CAUSE_WORDS.items()}
    headings = [short.get(column, heading(column)) for column in ledger.columns]
    shown, count = int((ledger["rank"] != "mean").sum()), len(run.ranks())
    some = f"; {shown} of {count:,} ranks" if shown < count else ""
    return f"Where the mean step goes ({unit}{some})\n" + grid(headings, rows, [True] * len(headings), width)


def _kernels(run: Loaded, width: int) -> str:
    if job_of(run).mode == Mode.CPU:
        title, rows = "Top operators, with their backward", compute_times(basis_of(run), "operator")
        rows = rows.rename(lambda name: name or NO_OPERATOR).rename_axis("name").reset_index()
        rows.insert(1, "per_step_us", rows.pop("work_ns") / 1000)
    else:
        title = "Top kernels"
        rows = run.kernels().groupby(["name", "class"], as_index=False)[["per_step_us", "share"]].sum()
    rows = rows.sort_values("share", ascending=False).head(_KERNELS)
    rows = rows.rename(columns={"name": title, "per_step_us": "per step_us"})
    return table_text(rows, width) if len(rows) else ""


def findings_text(run: Loaded, width: int) -> str:
    if not whole_run.rests_on_traces(run):
        return whole_run_text.findings_text(run, width)
    findings = enumerate(run.findings().to_dict("records"), 1)
    return "\n\n".join(_in_full(run, number, finding, width) for number, finding in findings)
