"""`tracekit whatif`."""

from collections.abc import Callable, Sequence
from dataclasses import Field
from typing import Any, get_args

import click

from tracekit.cli import options
from tracekit.errors import TracekitError
from tracekit.replay.options import OPTIONS, flag_of
from tracekit.text import numbers

# How the texts of a repeatable option become its value, by the type of that value.
_PARSERS: dict[object, Callable[[str, list[str]], object]] = {
    tuple[int, ...]: lambda flag, texts: [rank for text in texts for rank in numbers(flag, text) or ()],
    tuple[str, ...]: lambda _, texts: [word for text in texts for word in text.split(",")],
    dict[str, float]: lambda _, texts: dict(map(_speedup, texts)),
}


def _option(option: Field[Any]) -> Callable[[options.Command], options.Command]:
    flag = flag_of(option.name)
    if option.type in _PARSERS or option.type is bool:
        return click.option(
            flag, multiple=option.type in _PARSERS, is_flag=option.type is bool, **option.metadata
        )
    return click.option(flag, type=get_args(option.type)[0], **option.metadata)


@click.command(epilog=options.PATHS_HELP)
@options.paths
@options.all_of(*map(_option, OPTIONS.values()))
@options.as_json
@options.reads_traces("ranks")
def whatif(paths: Sequence[str], as_json: bool, reading: options.Reading, **changes: Any) -> None:
    """Predict the step time and the peak memory after a change. With no option, rank the standard changes."""
    for name, texts in changes.items():
        if parse := _PARSERS.get(OPTIONS[name].type):
            changes[name] = parse(flag_of(name), list(texts))
    reading.prepare(paths)
    from tracekit.report import json_values
    from tracekit.report.whatif import whatif_text

    run = reading.open(paths)
    predictions = run.whatif(**changes)
    if as_json:
        rows = json_values.records(predictions)
        extra = {"changes": rows, "warnings": json_values.records(run.warnings())}
        click.echo(json_values.dumps({"schema_version": json_values.SCHEMA_VERSION, **rows[0], **extra}))
    else:
        click.echo(whatif_text(run, predictions, options.width()))


def _speedup(text: str) -> tuple[str, float]:
    pattern, _, factor = text.rpartition("=")
    try:
        if pattern:
            return pattern, float(factor)
    except ValueError:
        pass
    raise TracekitError(f"--speedup {text}: it lacks a pattern or a factor. Write it like 'gemm=2'.")
