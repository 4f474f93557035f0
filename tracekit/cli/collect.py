"""`tracekit collect`."""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from tracekit.collect.tell import tell
from tracekit.text import numbers_or_all, plural
from tracekit_collectors.protocol.options import Options

# Everything from the command's first word on is the command's, with or without `--`.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def collect(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The job, as you run it.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the traces.")] = Path(
        "profilers"
    ),
    skip: Annotated[int, typer.Option(help="Steps to let pass first.")] = Options.skip,
    wait: Annotated[int, typer.Option(help="Unprofiled steps before each window.")] = Options.wait,
    warmup: Annotated[int, typer.Option(help="Steps in which the profiler warms up.")] = Options.warmup,
    active: Annotated[int, typer.Option(help="Steps recorded in each window.")] = Options.active,
    repeat: Annotated[int, typer.Option(help="Number of windows.")] = Options.repeat,
    ranks: Annotated[str | None, typer.Option(help="Ranks to record, as in 0,4-7.  [default: all]")] = None,
    step_on: Annotated[
        str,
        typer.Option(
            help="What ends a step: auto, optimizer, backward, pipeline or forward; backward:2 counts two."
        ),
    ] = Options.step_on,
    shapes: Annotated[bool, typer.Option(help="Record tensor shapes, which give message sizes.")] = True,
    lines: Annotated[
        bool, typer.Option(help="Sample the Python stack, so that findings name the line of your code.")
    ] = Options.lines,
    inspect: Annotated[
        bool, typer.Option(help="Inspect two more steps, to find work that need not be done.")
    ] = Options.inspect,
    stacks: Annotated[bool, typer.Option("--stacks", help="Record Python frames (slows the step).")] = False,
    memory: Annotated[bool, typer.Option("--memory", help="Record allocations.")] = False,
    stop: Annotated[bool, typer.Option("--stop", help="End the job once the traces are written.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Record further windows when steps become slower, or spike.")
    ] = False,
    watch_windows: Annotated[int, typer.Option(min=1, metavar="N", help="The most that --watch adds.")] = 3,
    step_log: Annotated[bool, typer.Option(help="Log the time of every step.")] = Options.step_log,
    watchdog: Annotated[
        bool, typer.Option(help="Save stacks and pending collectives when no step ends.")
    ] = Options.watchdog,
    hang_after: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="When that is.  [default: 10 usual steps, and at least 30]"),
    ] = None,
    run_id: Annotated[str | None, typer.Option(help="The same on every node that shares the folder.")] = None,
    analyze: Annotated[bool, typer.Option(help="End with a short verdict.")] = True,
) -> None:
    """Profile an unmodified training job."""
    from tracekit.collect import supervise
    from tracekit.collect.command import exit_like

    schedule = {"skip": skip, "wait": wait, "warmup": warmup, "active": active, "repeat": repeat}
    options = supervise.checked_options(
        numbers_or_all("--ranks", ranks),
        step_on=step_on,
        shapes=shapes,
        lines=lines,
        inspect=inspect,
        stacks=stacks,
        memory=memory,
        stop=stop,
        watch=watch_windows if watch else 0,
        step_log=step_log,
        watchdog=watchdog,
        hang_after=hang_after,
        **schedule,
    )
    result = supervise.collect(command, output, options, run_id, tell)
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

        typer.echo(verdict_text(load(folder)))
    except KeyboardInterrupt:
        tell("interrupted; the traces are saved")
    except Exception as error:
        tell(f"warning: the traces are saved, but there is no verdict: {error}")
