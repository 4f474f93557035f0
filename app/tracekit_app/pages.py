"""The pages, grouped by the question that they answer."""

from collections.abc import Callable
from dataclasses import dataclass

from tracekit.loaded import Loaded
from tracekit_app.offered import Others
from tracekit_app.views import (
    communication,
    compare,
    dispatch,
    history,
    kernels,
    memory,
    operators,
    overview,
    ranks,
    source,
    tables,
    timeline,
    whatif,
)


@dataclass(frozen=True)
class Page:
    name: str  # in the URL
    question: str
    show: Callable[[Loaded, Others], None]
    across_ranks: bool = True  # False where each rank's figures rest on its own trace alone
    needs_traces: bool = True  # False where a step log, a hang's dumps or memory snapshots are enough
    shows_log: bool = False  # True where the filters choose from the step log, and the page applies them
    shows_warnings: bool = False  # True where the page shows them itself, for each of its two runs
    keeps_settings: bool = False  # its controls are as they were left when the user comes back

    @property
    def title(self) -> str:
        return self.name.replace("-", " ").capitalize()


def _alone(show: Callable[[Loaded], None]) -> Callable[[Loaded, Others], None]:
    """For a page that needs no other run."""
    return lambda run, _: show(run)


_SLOW = "What is slow, and where?"
_JOB = "Where do hours and bytes go?"
_WAITS = "Who waits for whom?"
_WORK = "What does a rank run?"
_HELP = "What would help?"
_LISTED = [
    Page("overview", _SLOW, _alone(overview.show), needs_traces=False),
    Page("source", _SLOW, source.show, across_ranks=False),
    Page("timeline", _SLOW, _alone(timeline.show)),
    Page("history", _JOB, _alone(history.show), across_ranks=False, needs_traces=False, shows_log=True),
    Page("memory", _JOB, _alone(memory.show), across_ranks=False, needs_traces=False),
    Page("ranks", _WAITS, _alone(ranks.show)),
    Page("communication", _WAITS, _alone(communication.show)),
    Page("dispatch", _WORK, _alone(dispatch.show), across_ranks=False),
    Page("kernels", _WORK, _alone(kernels.show), across_ranks=False),
    Page("operators", _WORK, _alone(operators.show), across_ranks=False),
    Page("what-if", _HELP, _alone(whatif.show), keeps_settings=True),
    Page("compare", _HELP, compare.show, shows_warnings=True, keeps_settings=True),
    Page("tables", "Anything else?", _alone(tables.show), needs_traces=False),
]
PAGES = {page.name: page for page in _LISTED}
