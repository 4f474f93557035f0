"""The report as Markdown, for a ticket or a pull request. Names from traces stay text."""

import re

import pandas as pd

from tracekit.report import overview
from tracekit.report.cells import as_text, heading, is_numeric
from tracekit.run import Run
from tracekit.text import printable

_ACTIVE = re.compile(
    r"[\\`*\[\]<>|~&$#!@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//|[\w+-]+[:\[])|(?<=www)\."
)
_CODE = re.compile(r"(`[^`]+`)")
_RANKS = 32
_KERNELS = 10


def escape(text: str) -> str:
    return _ACTIVE.sub(lambda found: "\\" + found.group(), printable(text))


def prose(text: str) -> str:
    """One of our sentences: what stands in backticks is shown as code, and the rest is escaped."""
    parts = _CODE.split(printable(text))
    return "".join(part if index % 2 else escape(part) for index, part in enumerate(parts))


def table_markdown(frame: pd.DataFrame) -> str:
    rule = ["---:" if is_numeric(frame[name]) else "---" for name in frame.columns]
    rows = [
        [escape(heading(str(name))) for name in frame.columns],
        rule,
        *([escape(text) for text in row] for row in as_text(frame)),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def report_markdown(run: Run) -> str:
    blocks = [
        f"**{prose(overview.verdict(run))}**",
        prose(f"{overview.run_line(run)} {overview.profiler_line(run)}".strip()),
    ]
    findings = run.findings().to_dict("records")
    blocks += ["## Findings"] * bool(findings)
    for number, finding in enumerate(findings, 1):
        saving = overview.saving_text(run, finding["saving_us"], finding["saving_basis"])
        blocks.append(
            f"{number}. **{prose(finding['title'])}** (`{finding['kind']}`): a fix {saving}.\n"
            f"   - {prose(finding['evidence'])}\n   - Fix: {prose(finding['advice'])}"
        )
    blocks += ["## Where the mean step goes", table_markdown(overview.ledger_rows(run, _RANKS))]
    if len(kernels := run.kernels().head(_KERNELS)):
        blocks += [
            "## Top kernels",
            table_markdown(
                kernels[["name", "class", "operator", "count", "per_step_us", "median_us", "share"]]
            ),
        ]
    if warnings := run.warnings().to_dict("records"):
        blocks += [
            "## Warnings",
            "\n".join(f"- `{one['code']}`: {prose(one['message'])}" for one in warnings),
        ]
    return "\n\n".join(blocks)
