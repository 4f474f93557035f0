"""The step history, and the ranks and stacks of a hang, for a terminal and as Markdown."""

from collections.abc import Hashable, Mapping
from typing import Any

from tracekit.findings.finding import ENDING_KINDS
from tracekit.job.history.wall_time import shown_rows
from tracekit.loaded import Loaded, wall_time_of
from tracekit.report import memory_text, whole_run
from tracekit.report.markdown_text import escape, prose, table_markdown
from tracekit.report.plain_text import table_text, wrap
from tracekit.report.source_text import line_text
from tracekit.text import printable, rank_list

# On a terminal. Markdown and HTML have room for more.
_RANK_ROWS, _STACKS, _FRAMES = 12, 2, 6
_MARKDOWN_RANK_ROWS, _MARKDOWN_STACKS = 64, 8


def history_text(run: Loaded, width: int) -> str:
    """Only if there is something to see in it, or nothing else to show."""
    is_wanted = len(run.step_changes()) or not (whole_run.rests_on_traces(run) or len(run.findings()))
    rows = whole_run.history_rows(run) if is_wanted else ()
    return f"Step history\n{table_text(whole_run.history_rows(run), width)}" if len(rows) else ""


def wall_time_table(run: Loaded, width: int) -> str:
    wall = wall_time_of(run)
    return table_text(shown_rows(wall), width) if wall else ""


def short_text(run: Loaded, width: int) -> str:
    """The verdict and the advice of a report that does not rest on traces."""
    lines = [wrap(whole_run.verdict(run), width)]
    for finding in run.findings().to_dict("records"):
        lines += [_line_text(run, finding, width, "  "), wrap(f"Fix: {finding['advice']}", width)]
    return "\n".join(filter(None, lines))


def _line_text(run: Loaded, finding: Mapping[Hashable, Any], width: int, indent: str) -> str:
    """A hang has its stacks instead."""
    return "" if finding["kind"] == "hang" else line_text(run, finding, width, indent)


def findings_text(run: Loaded, width: int, with_title: bool = True) -> str:
    lines, findings = [], run.findings()
    # The verdict gives only the first of each kind.
    for number, (finding, is_untold) in enumerate(
        zip(findings.to_dict("records"), findings["kind"].duplicated(), strict=True), 1
    ):
        is_in_verdict = not (with_title or is_untold) and finding["kind"] in ENDING_KINDS
        title = "" if is_in_verdict else f"{finding['title']}. "
        cause = "" if finding["cause"] == finding["kind"] else f" ({finding['cause']})"
        text = f"{finding['kind']}{cause}: {title}{finding['evidence']}"
        lines.append(wrap(text, width, f"{number}. "))
        lines.append(_line_text(run, finding, width, "     "))
        lines.append(wrap(finding["advice"], width, "   Fix: ", "   "))
    return "\n".join(filter(None, lines))


def report_text(run: Loaded, width: int) -> str:
    """The whole of a report that does not rest on traces."""
    blocks = [wrap(whole_run.verdict(run), width), findings_text(run, width, with_title=False)]
    title, holders = memory_text.holder_rows(run)
    if len(holders):
        blocks.append(f"{title}\n{table_text(holders, width)}")
    if len(rows := whole_run.hang_rows(run)):
        more = "\n(--show hang_ranks gives all ranks)" if len(rows) > _RANK_ROWS else ""
        blocks.append(table_text(rows.head(_RANK_ROWS), width) + more)
    for ranks, frames in whole_run.training_stacks(run)[:_STACKS]:
        lines = [f"  {_end_of(printable(frame), width - 2)}" for frame in frames[:_FRAMES]]
        if len(frames) > _FRAMES:
            lines.append(f"  ... and {len(frames) - _FRAMES} more")
        blocks.append("\n".join([f"Stack of {rank_list(ranks)}, innermost first", *lines]))
    blocks.append(wall_time_table(run, width))
    return "\n\n".join(filter(None, [*blocks, history_text(run, width), wrap(whole_run.about(run), width)]))


def _end_of(text: str, width: int) -> str:
    return text if len(text) <= width else "..." + text[3 - width :]


def markdown_blocks(run: Loaded) -> list[str]:
    title, holders = memory_text.holder_rows(run)
    blocks = [f"## {title}", table_markdown(holders)] if len(holders) else []
    if len(rows := whole_run.hang_rows(run)):
        blocks += ["## Ranks at the standstill", table_markdown(rows.head(_MARKDOWN_RANK_ROWS))]
    for ranks, frames in whole_run.training_stacks(run)[:_MARKDOWN_STACKS]:
        blocks += [f"### Stack of {rank_list(ranks)}", "\n".join(f"1. {escape(frame)}" for frame in frames)]
    if wall := wall_time_of(run):
        rows = shown_rows(wall).set_axis(["part", "time", "share"], axis=1)
        blocks += ["## Where the hours go", table_markdown(rows)]
    if len(rows := whole_run.history_rows(run)):
        changes = "\n".join(f"- {prose(text)}" for text in run.step_changes()["description"])
        blocks += filter(None, ["## Step history", changes, table_markdown(rows)])
    return blocks
