"""The report as Markdown, for a ticket or a pull request."""

from tracekit.findings.finding import ENDING_KINDS
from tracekit.loaded import Loaded
from tracekit.report import overview, peak_text, whole_run, whole_run_text
from tracekit.report.markdown_text import prose, table_markdown
from tracekit.report.throughput import NOTHING_GIVEN, Given

_RANKS = 32
_KERNELS = 10


def report_markdown(run: Loaded, given: Given = NOTHING_GIVEN) -> str:
    opening, *further = map(prose, whole_run.verdict_paragraphs(run))
    blocks = [
        f"**{opening}**",
        *further,
        prose(whole_run.about(run, given)),
    ]
    findings = run.findings().to_dict("records")
    if findings:
        blocks.append("## Findings")
    for number, finding in enumerate(findings, 1):
        saving = "" if finding["kind"] in ENDING_KINDS else f": a fix {overview.saving_text(run, finding)}"
        blocks.append(
            f"{number}. **{prose(finding['title'])}** (`{finding['kind']}`){saving}.\n"
            f"   - {prose(finding['evidence'])}\n   - Fix: {prose(finding['advice'])}"
        )
    if whole_run.rests_on_traces(run):
        blocks += ["## Where the mean step goes", table_markdown(overview.ledger_rows(run, _RANKS))]
    if whole_run.rests_on_traces(run) and len(kernels := run.kernels().head(_KERNELS)):
        blocks += [
            "## Top kernels",
            table_markdown(
                kernels[["name", "class", "operator", "count", "per_step_us", "median_us", "share"]]
            ),
        ]
    blocks += [*peak_text.markdown_blocks(run), *whole_run_text.markdown_blocks(run)]
    if warnings := run.warnings().to_dict("records"):
        blocks += [
            "## Warnings",
            "\n".join(f"- `{one['code']}`: {prose(one['message'])}" for one in warnings),
        ]
    return "\n\n".join(blocks)
