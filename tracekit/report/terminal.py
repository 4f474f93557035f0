"""The report as plain text. Nothing from a trace reaches the terminal as a control sequence."""

import re
import shlex
import textwrap
from collections.abc import Sequence

import pandas as pd
from rich.cells import cell_len, set_cell_size

from tracekit.model.terms import Mode
from tracekit.report import overview
from tracekit.report.cells import as_text, heading, is_numeric
from tracekit.run import Run
from tracekit.text import duration, printable, rank_list

_FINDINGS_IN_FULL = 2
_FINDINGS = 5
_RANKS = 8
_KERNELS = 4
_NARROWEST = 12
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=(?:s|ms|us)\b)")


def wrap(text: str, width: int, first: str = "", rest: str | None = None) -> str:
    """Breaks lines between words, but never inside a path or between a number and its unit."""
    glued = _BEFORE_UNIT.sub("\0", printable(text))
    indent = " " * len(first) if rest is None else rest
    wrapper = textwrap.TextWrapper(width, first, indent, break_on_hyphens=False, break_long_words=False)
    return wrapper.fill(glued).replace("\0", " ")


def grid(
    headings: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[bool], width: int | None
) -> str:
    """Aligned columns. To fit a width, the widest text columns are cut; numbers never are."""
    widths = [max(map(cell_len, column)) for column in zip(headings, *rows, strict=True)]
    gap = 2 if width is None or sum(widths) + 2 * len(widths) - 2 <= width or not all(right) else 1
    while width and (over := sum(widths) + gap * (len(widths) - 1) - width) > 0:
        text = [index for index in range(len(widths)) if not right[index] and widths[index] > _NARROWEST]
        if not text:
            break
        widest = max(text, key=widths.__getitem__)
        widths[widest] = max(widths[widest] - max(over // 8, 1), _NARROWEST)

    def fitted(text: str, room: int, to_right: bool) -> str:
        if cell_len(text) > room:
            return set_cell_size(text, room - 3) + "..."
        return text.rjust(room) if to_right else set_cell_size(text, room)

    return "\n".join((" " * gap).join(map(fitted, row, widths, right)).rstrip() for row in [headings, *rows])


def table_text(frame: pd.DataFrame, width: int | None = None) -> str:
    right = [is_numeric(frame[name]) for name in frame.columns]
    return grid([heading(str(name)) for name in frame.columns], as_text(frame), right, width)


def verdict_text(run: Run, width: int = 80) -> str:
    """The short form: the verdict, what its fix saves, and how."""
    lines = [wrap(overview.verdict(run), width)]
    for finding in run.findings().head(1).to_dict("records"):
        saving = overview.saving_text(run, finding["saving_us"], finding["saving_basis"])
        lines.append(wrap(f"Fixing it {saving}. {finding['advice']}", width))
    return "\n".join(filter(None, [*lines, wrap(overview.profiler_line(run), width)]))


def report_text(run: Run, paths: Sequence[str], width: int = 80) -> str:
    return run._kept(f"text {paths} {width}", lambda: _report_text(run, paths, width))


def _report_text(run: Run, paths: Sequence[str], width: int) -> str:
    about = wrap(f"{overview.run_line(run)} {overview.profiler_line(run)}", width)
    blocks = [
        wrap(overview.verdict(run), width),
        _findings(run, width),
        _ledger(run, width),
        _kernels(run, width),
    ]
    where = printable(shlex.join(paths)) if len(shlex.join(paths)) < width - 40 else "PATH"
    more = f"Next: tracekit whatif {where}; or dashboard, or --show TABLE"
    return "\n\n".join(filter(None, [*blocks, f"{about}\n{more}"]))


def _findings(run: Run, width: int) -> str:
    findings, lines = run.findings().to_dict("records"), []
    for number, finding in enumerate(findings[:_FINDINGS], 1):
        kind = finding["kind"] + f" ({finding['cause']})" * (finding["cause"] != finding["kind"])
        if number > _FINDINGS_IN_FULL and finding["kind"] == "straggler":  # its title is not shown
            kind += f", {rank_list(finding['ranks'])}"
        text = f"{kind}: a fix {overview.saving_text(run, finding['saving_us'], finding['saving_basis'])}."
        if number <= _FINDINGS_IN_FULL:
            text += f" {finding['evidence']}" if number == 1 else f" {finding['title']}."
        lines.append(wrap(text, width, f"{number}. "))
        if number <= _FINDINGS_IN_FULL:
            lines.append(wrap(finding["advice"], width, "   Fix: ", "   "))
    if len(findings) > _FINDINGS_IN_FULL:
        lines.append(f"   (--show findings gives all {len(findings)} in full)")
    return "\n".join(lines)


def _ledger(run: Run, width: int) -> str:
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
    headings = [overview.CAUSE_TITLES.get(heading(column), heading(column)) for column in ledger.columns]
    some = f"; {len(ledger) - 1} of {len(run.ranks()):,} ranks" if len(ledger) < len(run.ranks()) else ""
    return f"Where the mean step goes ({unit}{some})\n" + grid(headings, rows, [True] * len(headings), width)


def _kernels(run: Run, width: int) -> str:
    kernels, on_cpu = run.kernels(), run._job.mode == Mode.CPU
    if on_cpu:  # gloo's operations run beside the thread, and are mostly waiting
        kernels = kernels[kernels["class"] != "communication"]
        kernels = kernels.assign(share=kernels["share"] / max(kernels["share"].sum(), 1e-12))
    kernels = kernels.groupby(["name", "class"], as_index=False)[["per_step_us", "share"]].sum()
    kernels = kernels.sort_values("share", ascending=False).head(_KERNELS)
    noun = "operators" if on_cpu else "kernels"
    return (
        table_text(kernels.rename(columns={"name": f"Top {noun}", "per_step_us": "a step_us"}), width)
        if len(kernels)
        else ""
    )


def findings_text(run: Run, width: int) -> str:
    blocks = []
    for number, finding in enumerate(run.findings().to_dict("records"), 1):
        saving = overview.saving_text(run, finding["saving_us"], finding["saving_basis"])
        lines = [wrap(f"{finding['kind']}: {finding['title']}. A fix {saving}.", width, f"{number}. ")]
        blocks.append(
            "\n".join(
                [
                    *lines,
                    wrap(finding["evidence"], width, "   "),
                    wrap(finding["advice"], width, "   Fix: ", "   "),
                ]
            )
        )
    return "\n\n".join(blocks)


def whatif_text(run: Run, predictions: pd.DataFrame, width: int) -> str:
    first = predictions.iloc[0]
    lines = [
        wrap(
            f"Mean step{' (simulated)' * overview.is_simulated(run)}: measured "
            f"{duration(first['measured_step_us'])}, replayed "
            f"{duration(first['replayed_step_us'])} ({duration(first['unexplained_us'])} of it unexplained).",
            width,
        )
    ]
    saves = "saves at most" if first["bound"] else "saves"
    shares = predictions["saving_us"] / max(first["replayed_step_us"], 1e-3)
    if len(predictions) > 1:
        columns = {"change": "change", "predicted_step_us": "step_us", "saving_us": f"{saves}_us"}
        table = predictions[list(columns)].rename(columns=columns).assign(share=shares)
        lines.append(
            "\n" + table_text(table.assign(**{"next bottleneck": predictions["next_bottleneck"]}), width)
        )
    else:
        verb = saves if shares[0] > 0 else "costs"
        gain = f"{verb} {duration(abs(first['saving_us']))} ({abs(shares[0]):.1%})"
        predicted = f"Predicted {duration(first['predicted_step_us'])} with {first['change']}"
        lines.append(wrap(f"{predicted}: {gain if abs(shares[0]) >= 0.0005 else 'saves nothing'}.", width))
        lines.append(wrap(f"Next bottleneck: {first['next_bottleneck']}.", width))
    return "\n".join(lines + ["\n" + wrap(first["note"], width)] * bool(first["note"]))
