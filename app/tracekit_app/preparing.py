"""Works out the slow parts of a large run's other pages, while the user reads the first.

Each call is one that a page makes with its controls untouched. A page that needs it sooner waits for it.
"""

from contextlib import suppress
from threading import Thread

from tracekit.errors import TracekitError
from tracekit.job.recorded_cells import recorded_cells
from tracekit.loaded import Loaded, has_traces, job_of, line_costs_of
from tracekit.report import event_search
from tracekit.report.figures import (
    dispatch,
    kernels,
    ledger,
    memory,
    operators,
    over_time,
    ranks,
    timeline,
    whatif,
)
from tracekit.report.figures.style import FEW_RANKS
from tracekit.report.moment_view import findings_with_moments, moment_view
from tracekit.report.source_view.files import blamed_rank
from tracekit_app.control_names import as_on_page
from tracekit_app.loading import kept, newly_loaded, ranks_shown, traced_part

_MANY_CALLS = 50_000  # of operators; with fewer, every page is quick anyway


def prepare_new_runs() -> None:
    while newly_loaded:
        Thread(target=_prepare, args=(newly_loaded.pop(),), daemon=True).start()


def _prepare(run: Loaded) -> None:
    for part in (
        (_moments, _source, _timeline, _within_a_rank, _memory, _what_if) if _is_worth_it(run) else ()
    ):
        with suppress(TracekitError):  # The page will say what is wrong.
            part(traced_part(run))


def _is_worth_it(run: Loaded) -> bool:
    """For many ranks, this would open too many traces that nobody may ask for."""
    if not has_traces(run) or len(job_of(run).ranks) > FEW_RANKS:
        return False
    return bool(recorded_cells(job_of(run))["calls"].sum() >= _MANY_CALLS)


def _moments(run: Loaded) -> None:
    for finding_id in kept(findings_with_moments, run):
        kept(moment_view, run, finding_id)


def _source(run: Loaded) -> None:
    rank = kept(blamed_rank, run)
    line_costs_of(run if rank is None else kept(Loaded.select, run, ranks=(rank,)))


def _timeline(run: Loaded) -> None:
    kept(timeline.lanes, run, kept(over_time.extent, run), (), draggable=True)
    event_search.read_events(run)


def _within_a_rank(run: Loaded) -> None:
    rank = kept(ledger.suspect_rank, run)
    peer = kept(ranks.typical_peer, run, rank)
    kept(dispatch.queue, kept(Loaded.select, run, ranks=(rank, peer)))
    kept(dispatch.flame, run, rank)
    kept(ranks.differences, run, rank, peer)
    if (row := kept(kernels.most_uneven, run)) is not None:
        kept(kernels.spread, run, row)
        kept(kernels.all_ranks, run, row)
    kept(kernels.top, run, "")
    kept(kernels.matching, run, "")
    kept(kernels.keys, run)
    kept(operators.device_time, run, "operators")
    kept(Loaded.table, run, "operators")
    kept(operators.utilisation, run, "")


def _memory(run: Loaded) -> None:
    for fullest in kept(memory.peaks, run)[:1]:
        one = kept(Loaded.select, run, ranks=(fullest.rank,))
        kept(memory.over_time, one)
        kept(memory.at_peak, one, None)
    kept(Loaded.table, kept(Loaded.select, run, ranks=tuple(ranks_shown(run))), "copies")


def _what_if(run: Loaded) -> None:
    kept(whatif.critical_path, run)
    kept(whatif.standard, run, as_on_page)
