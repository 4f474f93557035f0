"""The report as Markdown, for a ticket or a pull request."""

from tracekit.report import overview
from tracekit.report.markdown_text import prose, table_markdown
from tracekit.run import Run

_RANKS = 32
_KERNELS = 10


def report_markdown(run: Run) -> str:
    blocks = [
        f"**{prose(overview.verdict(run))}**",
        prose(overview.about(run)),
    ]
    findings = run.findings().to_dict("records")
    blocks += ["## Findings"] * bool(findings)
    for number, finding in enumerate(findings, 1):
        saving = overview.saving_text(run, finding)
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
