"""Publishes the traces that a collector has left in its hidden staging folder."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from tracekit.read.collected import folder
from tracekit.read.collected.manifest_file import fold_journal
from tracekit.read.collected.mover import Mover
from tracekit.read.collected.staging import DAMAGED, Staging
from tracekit.text import plural


def recover(output: Path, candidates: Iterable[Path], tell: Callable[[str], None]) -> set[Path]:
    """Leaves alone those of the staging folders whose collector is alive. A failure is only a warning.

    Returns the folders that it took over, and could not empty.
    """
    homes: set[Path] = set()
    stuck: set[Path] = set()
    recovered = 0
    for staging in filter(None, map(Staging.take_over, candidates)):
        mover = Mover(output.absolute(), staging, tell)
        try:
            already = len(staging.moved_files())
            staging.refresh()
            if staging.jobs:
                mover.resume()
                homes.update(mover.finish().files)
            recovered += len(staging.moved_files()) - already
            if count := len(staging.unpublished()):
                stuck.add(staging.path)
                tell(f"warning: {kept_text(count, staging.path, output, mover.failure)}")
            staging.remove()
        except DAMAGED as error:
            stuck.add(staging.path)
            tell(f"warning: cannot move what is in {staging.path} to {output} ({error}), so it stays there")
        finally:
            staging.release()
    if homes:
        with suppress(OSError), folder.locked(output):
            for home in homes:
                fold_journal(home)
    if recovered:
        where = ", ".join(map(str, sorted(homes)))
        tell(f"recovered {plural(recovered, 'trace')} that `collect` had not published, into {where}")
    return stuck


def kept_text(count: int, staging: Path, output: Path, cause: object) -> str:
    return (
        f"kept {plural(count, 'trace')} in {staging} that could not be moved to {output} ({cause}). "
        "Reading either folder finds them, and the move is tried again whenever the second is read."
    )
