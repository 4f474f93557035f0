"""What a stalled rank's stack says: where it is, and whether a long pause is normal there."""

from pathlib import PurePosixPath

from tracekit.model.sites import Site
from tracekit.model.snapshot import Condition, Snapshot, Stack
from tracekit.model.vocabulary import stalls
from tracekit.model.vocabulary.frames import is_outside_torch, is_users
from tracekit_collectors.protocol.status import LOADER_WORKER

# How long a rank may stand in one place before that is a hang after all. A compiler waits for its worker
# processes, and a large model takes them many minutes. The others stay under NCCL's 600 s timeout.
PATIENCE_SECONDS = {"compiling": 1800.0, "saving": 300.0, "evaluating": 300.0, "starting": 300.0}


def users_site(stack: Stack) -> Site | None:
    """The innermost line of the user's own code; failing that, of a library that calls torch."""
    named = [site for site in stack if not site.file.startswith("<")]
    for is_wanted in (is_users, is_outside_torch):
        if (site := next(filter(is_wanted, named), None)) is not None:
            return site
    return None


def short_place(site: Site) -> str:
    return f"{PurePosixPath(site.file).name}:{site.line}"


def activity(snapshot: Snapshot) -> str:
    """One of the keys of PATIENCE_SECONDS, or the empty string."""
    stack = snapshot.stack
    functions = [site.name for site in stack if is_outside_torch(site)]
    if any(stalls.COMPILER_FILE.search(site.file) or _sets_up_compiler(site) for site in stack):
        return "compiling"
    in_saver = any(stalls.SAVING_FILE.search(site.file) for site in stack)
    if snapshot.saving or in_saver or any(map(stalls.SAVING_FUNCTION.search, functions)):
        return "saving"
    if snapshot.evaluating or any(map(stalls.EVALUATING_FUNCTION.search, functions)):
        return "evaluating"
    return "" if snapshot.knows_limit else "starting"


def _sets_up_compiler(site: Site) -> bool:
    """`torch.compile` itself imports the compiler, which takes seconds."""
    return site.name == "compile" and not is_outside_torch(site)


def is_excused(snapshot: Snapshot) -> bool:
    """Whether the rank is getting on, or pauses where long pauses are normal."""
    if snapshot.condition == Condition.RUNNING:
        return True
    is_alive = snapshot.condition in (Condition.STILL, Condition.HOLDS_GIL)
    return is_alive and snapshot.still_s < PATIENCE_SECONDS.get(activity(snapshot), 0.0)


def may_be_communicating(snapshot: Snapshot) -> bool:
    """False if the stack shows that the rank is blocked by something other than a collective.

    With a GPU the stack cannot show that: any call that needs the device blocks behind a pending collective.
    """
    return snapshot.accelerator or not snapshot.stack or is_in_communication(snapshot)


def is_in_communication(snapshot: Snapshot) -> bool:
    innermost = snapshot.stack[0].file if snapshot.stack else ""
    return bool(stalls.COMMUNICATING_FILE.search(innermost) or stalls.COLLECTOR_FILE.search(innermost))


def worker_sites(snapshot: Snapshot) -> list[Site]:
    """The lines of the workers that the rank waits for."""
    sites = (users_site(thread.stack) for thread in snapshot.threads if thread.name == LOADER_WORKER)
    return list(filter(None, sites))


def is_in_loader(snapshot: Snapshot) -> bool:
    return any(stalls.LOADER_FILE.search(site.file) for site in snapshot.stack)
