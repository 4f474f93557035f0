"""The report as one HTML file that needs no network."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from tracekit import __version__
from tracekit.findings.finding import ENDING_KINDS
from tracekit.job.quality import SIMULATED
from tracekit.job.soundness import can_replay
from tracekit.loaded import TABLES, Loaded, has_traces, job_of, snapshots_of
from tracekit.report import overview, whole_run
from tracekit.report.cells import column_title, is_numeric, readable_cell
from tracekit.report.evidence import evidence
from tracekit.report.figures import (
    communication,
    dispatch,
    history,
    hours,
    kernels,
    ledger,
    lines,
    memory,
    memory_history,
    needless,
    operators,
    pipeline,
    ranks,
    timeline,
    whatif,
)
from tracekit.report.figures.style import FEW_RANKS, Chart
from tracekit.report.output import replacing
from tracekit.report.rendering import rendered
from tracekit.report.source_text import site_lines
from tracekit.report.throughput import NOTHING_GIVEN, Given
from tracekit.text import printable, rank_list

_GENERATOR = b'<meta name="generator" content="tracekit '
_ROWS = 15


@dataclass(frozen=True)
class Grid:
    title: str
    guide: str
    headings: list[tuple[str, str, bool]]  # with its meaning, and whether it is a number
    rows: list[list[str]]
    wide: bool = False  # Its cells are never cut short.


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(200)
    return head.startswith(b"<!doctype html>") and _GENERATOR in head


def write_html(run: Loaded, path: Path, given: Given = NOTHING_GIVEN) -> None:
    with replacing(path, is_report) as scratch:
        scratch.write_text(report_html(run, given), "utf-8")


def report_html(run: Loaded, given: Given = NOTHING_GIVEN) -> str:
    sections = {name: list(filter(None, parts)) for name, parts in _sections(run)}
    findings = [
        row | {"saving": "", "page": "memory" if row["kind"] == "out_of_memory" else row["kind"]}
        if row["kind"] in ENDING_KINDS
        else row | {"saving": overview.saving_text(run, row), "page": evidence(run, row).page}
        for row in run.findings().to_dict("records")
    ]
    opening, *further = whole_run.verdict_paragraphs(run)
    return rendered(
        "report.html.j2",
        version=__version__,
        site_lines=partial(site_lines, run),
        verdict=opening,
        further=further,
        about=whole_run.about(run, given),
        findings=findings,
        simulated=SIMULATED if has_traces(run) and job_of(run).simulated else "",
        warnings=overview.other_warnings(run),
        sections={name: parts for name, parts in sections.items() if parts},
        # Plotly writes `<`, `>` and `/` as escapes, so nothing in a figure can end its script element.
        as_json=lambda chart: Markup(chart.figure.to_json()),
        plotly=Markup(get_plotlyjs()),
    )


def _grid(run: Loaded, name: str, rows: pd.DataFrame | None = None) -> Grid | None:
    table, rows = TABLES[name], run.table(name) if rows is None else rows
    if not len(rows):
        return None
    first = (
        rows.head(_ROWS)
        .drop(columns="full_name", errors="ignore")
        .replace("", None)
        .dropna(axis=1, how="all")
    )
    headings = [
        (column_title(column), table.columns[column], is_numeric(first[column])) for column in first.columns
    ]
    guide = table.description
    if len(rows) > _ROWS:
        guide += f" The first {_ROWS} of {len(rows):,} rows."
    texts = [
        [readable_cell(str(column), value) for column, value in row.items()]
        for row in first.to_dict("records")
    ]
    return Grid(f"Table `{name}`", guide, headings, texts)


def _stacks(run: Loaded) -> Iterator[Grid]:
    for ranks_with_it, frames in whole_run.training_stacks(run)[:_ROWS]:
        title, rows = f"Stack of {rank_list(ranks_with_it)}", [[printable(frame)] for frame in frames]
        yield Grid(title, "The innermost frame comes first.", [("Frame", "", False)], rows, wide=True)


def _sections(run: Loaded) -> Iterator[tuple[str, list[Chart | Grid | None]]]:
    """Named as the dashboard's pages are."""
    roots_first = run.hang_ranks().sort_values("root", ascending=False, kind="stable")
    yield "hang", [_grid(run, "hang_ranks", roots_first), *_stacks(run)]
    yield "history", [hours.wall_time(run), history.step_history(run), _grid(run, "step_changes")]
    if snapshots_of(run):
        charts = [memory.by_rank(run), memory.over_time(run), memory.at_peak(run)]
        yield "memory", [*charts, _grid(run, "memory_peaks"), _grid(run, "memory_at_peak")]
    elif not whole_run.rests_on_traces(run):
        yield "memory", [memory_history.over_the_job(run)]
    if not whole_run.rests_on_traces(run):
        return
    suspect, count = ledger.suspect_rank(run), len(run.ledger())
    one = run.select(ranks=[suspect])
    sample = run if count <= FEW_RANKS else one  # for the tables that open each chosen trace
    causes = [ledger.by_rank(run), ledger.all_ranks(run), ledger.by_step(run), ledger.by_phase(run)]
    yield "overview", [needless.split(run), *causes]
    yield "source", [lines.costliest(sample)]
    if count > 1:
        yield "ranks", [ranks.by_step(run, ranks.telling_cause(run)), ranks.who_waits(run), ranks.blame(run)]
    yield "timeline", [timeline.waiting(run), timeline.lanes(run)]
    yield (
        "communication",
        [
            pipeline.schedule(run),
            pipeline.stages(run),
            _grid(run, "pipeline"),
            communication.overlap_by_rank(run),
            communication.overlap_by_module(run),
            communication.collectives(run),
            communication.bandwidth(run),
            _grid(run, "communication"),
        ],
    )
    syncs = _grid(run, "syncs", run.syncs().sort_values("refill_us", ascending=False))
    yield (
        "dispatch",
        [dispatch.owners(run), dispatch.sites(one), dispatch.queue(one), dispatch.flame(run, suspect), syncs],
    )
    uneven = kernels.most_uneven(run) if count > 1 else None
    spread = [] if uneven is None else [kernels.spread(run, uneven), kernels.all_ranks(run, uneven)]
    yield "kernels", [kernels.top(run), *spread, _grid(run, "kernels")]
    yield (
        "operators",
        [operators.device_time(sample), operators.roofline(sample), _grid(sample, "utilisation")],
    )
    peak = [memory.by_rank(run), memory.over_time(run), memory.at_peak(run)]
    yield "memory", [*peak, memory_history.over_the_job(run)]
    if can_replay(job_of(run)):
        yield "what-if", [whatif.standard(run), whatif.critical_path(run)]
