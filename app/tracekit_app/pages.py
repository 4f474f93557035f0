"""The pages, in the groups in which the sidebar lists them."""

from collections.abc import Callable
from dataclasses import dataclass

from tracekit.loaded import Loaded
from tracekit_app.views import (
    communication,
    dispatch,
    history,
    kernels,
    memory,
    operators,
    overview,
    pipeline,
    ranks,
    tables,
    timeline,
    whatif,
)


@dataclass(frozen=True)
class Page:
    name: str  # in the URL
    group: str
    show: Callable[[Loaded], None] | None  # None for the comparison, which needs a second run
    across_ranks: bool = True  # False where each rank's figures rest on its own trace alone
    needs_traces: bool = True  # False where a step log or a hang's dumps are enough
    shows_snapshots: bool = False  # True where memory snapshots will do instead of traces
    shows_log: bool = False  # True where the filters choose from the step log, and the page applies them
    keeps_settings: bool = False  # its controls are as they were left when the user comes back

    @property
    def title(self) -> str:
        return self.name.replace("-", " ").capitalize()


_LISTED = [
    Page("overview", "The job", overview.show, needs_traces=False),
    Page("history", "The job", history.show, across_ranks=False, needs_traces=False, shows_log=True),
    Page("timeline", "The job", timeline.show),
    Page("ranks", "Across ranks", ranks.show),
    Page("communication", "Across ranks", communication.show),
    Page("pipeline", "Across ranks", pipeline.show),
    Page("dispatch", "Within a rank", dispatch.show, across_ranks=False),
    Page("kernels", "Within a rank", kernels.show, across_ranks=False),
    Page("operators", "Within a rank", operators.show, across_ranks=False),
    Page("memory", "Within a rank", memory.show, across_ranks=False, shows_snapshots=True),
    Page("what-if", "Explore", whatif.show, keeps_settings=True),
    Page("compare", "Explore", None, keeps_settings=True),
    Page("tables", "Explore", tables.show, needs_traces=False),
]
PAGES = {page.name: page for page in _LISTED}
