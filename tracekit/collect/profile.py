"""`tracekit.profile`: the collector, from inside a script."""

import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tracekit.collect.publish import Publisher
from tracekit.collect.redact import redact
from tracekit.collect.supervise import checked_options
from tracekit.collect.tell import tell
from tracekit.errors import TracekitError
from tracekit_collectors.protocol.options import Options
from tracekit_collectors.runtime import signals

POLL_SECONDS = 2.0  # Less often than `collect`, since each look takes the GIL from training.

_open_blocks: list["Profile"] = []


class Profile:
    """What `with tracekit.profile() as run` gives. After the block, `files` lists this rank's traces."""

    def __init__(self) -> None:
        self.files: list[Path] = []

    def step(self) -> None:
        """Ends a step. Optional: once it is called, steps are no longer detected."""
        hooks: Any = sys.modules.get("tracekit_collectors.hooks")
        if self in _open_blocks and hooks is not None:
            hooks.step_by_hand()


@contextmanager
def profile(
    output: str | os.PathLike[str] = "profilers",
    *,
    skip: int = Options.skip,
    wait: int = Options.wait,
    warmup: int = Options.warmup,
    active: int = Options.active,
    repeat: int = Options.repeat,
    ranks: Iterable[int] | None = None,
    step_on: str = Options.step_on,
    shapes: bool = Options.shapes,
    lines: bool = Options.lines,
    stacks: bool = Options.stacks,
    memory: bool = Options.memory,
    stop: bool = Options.stop,
    run_id: str | None = None,
    step_log: bool = Options.step_log,
    watchdog: bool = Options.watchdog,
    hang_after: float | None = Options.hang_after,
    inspect: bool = Options.inspect,
) -> Iterator[Profile]:
    """Profiles the training loop inside the block, as `tracekit collect` would. Use it on every rank.

    The arguments are that command's options. Steps count from the start of the block.
    """
    schedule = {"skip": skip, "wait": wait, "warmup": warmup, "active": active, "repeat": repeat}
    options = checked_options(
        ranks,
        step_on=step_on,
        shapes=shapes,
        lines=lines,
        inspect=inspect,
        stacks=stacks,
        memory=memory,
        stop=stop,
        step_log=step_log,
        watchdog=watchdog,
        hang_after=hang_after,
        **schedule,
    )
    if _open_blocks:
        raise TracekitError("tracekit.profile is already running in this process; use one block at a time")
    run, status = Profile(), 1
    block = _Block(run, Path(output), options)
    signals.install()
    try:
        signals.uninterrupted(block.start, run_id)
        yield run
        status = 0
    except SystemExit as leaving:
        status = int(bool(leaving.code))
        raise
    except KeyboardInterrupt:
        status = -signal.SIGINT
        raise
    finally:
        signals.uninterrupted(block.finish, status)


class _Block:
    """The two ends of a `profile` block. The script's signal handlers must not cut either short."""

    def __init__(self, run: Profile, output: Path, options: Options) -> None:
        self._run, self._output, self._options = run, output, options
        self._pid = os.getpid()
        self._publisher: Publisher | None = None

    def start(self, run_id: str | None) -> None:
        publisher = None
        try:
            from tracekit_collectors import hooks
            from tracekit_collectors.ending import fatal_signals

            command = redact(sys.orig_argv, os.environ)
            publisher = Publisher(
                self._output, self._options, command, tell, run_id, key_from_job=run_id is None
            )
            hooks.start(self._options, str(publisher.staging.path), late=True)
            publisher.start(POLL_SECONDS)
        except Exception as error:
            tell(f"warning: cannot profile into {self._output}, and the job goes on: {error}")
            if publisher is not None:
                publisher.staging.remove()
            return
        self._publisher = publisher
        _open_blocks.append(self._run)
        fatal_signals.last_acts.append(lambda number: self.finish(-number))

    def finish(self, status: int) -> None:
        if self._publisher is None:
            return
        from tracekit_collectors import hooks
        from tracekit_collectors.ending import fatal_signals

        _open_blocks.clear()
        fatal_signals.last_acts.clear()
        if os.getpid() == self._pid:  # A forked child leaves the publishing to its parent.
            hooks.stop(failed=status != 0)
            self._run.files = _publish(self._publisher, self._options, status)


def _publish(publisher: Publisher, options: Options, status: int) -> list[Path]:
    try:
        published = publisher.finish(status)
        ranks = {rank for job in publisher.staging.jobs for rank in job.ranks}
        left_out = bool(ranks) and not any(map(options.records, ranks))
        if published.why_nothing and not left_out:
            tell(f"warning: nothing was captured: {published.why_nothing}")
        return [path for paths in published.files.values() for path in paths]
    finally:
        publisher.staging.remove()
