"""`tracekit collect`."""

import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from tracekit.cli import options
from tracekit.collect.tell import tell
from tracekit.text import numbers_or_all, plural
from tracekit_collectors.protocol.options import Options


def _count(name: str, meaning: str) -> Callable[[options.Command], options.Command]:
    return click.option(
        f"--{name}", default=getattr(Options, name), metavar="N", show_default=True, help=meaning
    )


def _switch(name: str, meaning: str) -> Callable[[options.Command], options.Command]:
    return click.option(f"--{name}/--no-{name}", default=True, show_default=True, help=meaning)


@click.command(context_settings=options.TAKES_A_JOB, epilog="COMMAND is the job, as you run it.")
@options.job
@click.option(
    "-o", "--output", type=options.PATH, default="profilers", show_default=True, help="Folder for the traces."
)
@_count("skip", "Steps to let pass first.")
@_count("wait", "Unprofiled steps before each window.")
@_count("warmup", "Steps in which the profiler warms up.")
@_count("active", "Steps recorded in each window.")
@_count("repeat", "Number of windows.")
@click.option("--ranks", metavar="LIST", help="Ranks to record, as in 0,4-7.  [default: all]")
@click.option(
    "--step-on",
    default=Options.step_on,
    show_default=True,
    help="What ends a step: auto, optimizer, backward, pipeline or forward; backward:2 counts two.",
)
@_switch("shapes", "Record tensor shapes, which give message sizes.")
@_switch("lines", "Sample the Python stack, so that findings name the line of your code.")
@_switch("inspect", "Inspect two more steps, to find work that need not be done.")
@options.flag("--stacks", "Record Python frames (slows the step).")
@options.flag("--memory", "Record allocations.")
@options.flag("--stop", "End the job once the traces are written.")
@options.flag("--watch", "Record further windows when steps become slower, or spike.")
@click.option(
    "--watch-windows",
    type=options.POSITIVE,
    default=3,
    show_default=True,
    metavar="N",
    help="The most that --watch adds.",
)
@_switch("step-log", "Log the time of every step.")
@_switch("watchdog", "Save stacks and pending collectives when no step ends.")
@click.option(
    "--hang-after",
    type=float,
    metavar="SECONDS",
    help="When that is.  [default: 10 usual steps, and at least 30]",
)
@click.option("--run-id", help="The same on every node that shares the folder.")
@_switch("analyze", "End with a short verdict.")
def collect(
    command: Sequence[str],
    output: Path,
    ranks: str | None,
    watch: bool,
    watch_windows: int,
    run_id: str | None,
    analyze: bool,
    **recording: Any,
) -> None:
    """Profile an unmodified training job."""
    from tracekit.collect import supervise
    from tracekit.collect.command import exit_like

    recording["watch"] = watch_windows if watch else 0
    checked = supervise.checked_options(numbers_or_all("--ranks", ranks), **recording)
    result = supervise.collect(list(command), output, checked, run_id, tell)
    if result.published.why_nothing:
        why = "the job was interrupted" if result.interrupted else result.published.why_nothing
        tell(f"warning: nothing was captured: {why}")
    folders = [_as_typed(folder, output) for folder in result.published.files]
    for folder, files in zip(folders, result.published.files.values(), strict=True):
        tell(f"wrote {plural(len(files), 'trace')} to {folder}")
    if result.published.kept and not folders:
        folders = [output]
    if result.status and result.published.failed and not folders:  # A crash needs no trace.
        folders = [_as_typed(result.published.failed, output)]
    stalled = result.published.stalled and _as_typed(result.published.stalled, output)
    if stalled and _hung(stalled):
        folders = list(dict.fromkeys([*folders, stalled]))
        if analyze:
            _show_verdict(stalled)
    elif result.published.others_running:
        tell("other nodes are still running; their traces will follow")
    elif folders and analyze and not result.interrupted:
        if len(folders) > 1:
            tell(f"the verdict is on the last job, in {folders[-1]}")
        _show_verdict(folders[-1])
    for folder in folders:
        holds_later_jobs = folder == output and len(folders) > 1
        own_windows = "/iteration_*" if holds_later_jobs else ""
        tell(f"next: tracekit analyze {shlex.quote(str(folder))}{own_windows}")
    exit_like(result.status)


def _as_typed(folder: Path, output: Path) -> Path:
    return output / os.path.relpath(folder, output.absolute())


def _hung(folder: Path) -> bool:
    from tracekit.execution.watched import Watched

    with suppress(Exception):
        return Watched(folder).hang is not None
    return False


def _show_verdict(folder: Path) -> None:
    try:
        from tracekit.api import load
        from tracekit.report.terminal import verdict_text

        click.echo(verdict_text(load(folder)))
    except KeyboardInterrupt:
        tell("interrupted; the traces are saved")
    except Exception as error:
        tell(f"warning: the traces are saved, but there is no verdict: {error}")
