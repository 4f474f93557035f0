"""`tracekit whatif`."""

from collections.abc import Callable
from dataclasses import Field
from inspect import Parameter
from typing import Annotated, Any

import typer

from tracekit.cli import options
from tracekit.errors import TracekitError
from tracekit.replay.options import OPTIONS, flag_of, takes_options
from tracekit.text import numbers

# How the texts of a repeatable option become its value, by the type of that value.
_PARSERS: dict[object, Callable[[str, list[str]], object]] = {
    tuple[int, ...]: lambda flag, texts: [rank for text in texts for rank in numbers(flag, text) or ()],
    tuple[str, ...]: lambda _, texts: [word for text in texts for word in text.split(",")],
    dict[str, float]: lambda _, texts: dict(map(_speedup, texts)),
}


def _parameter(option: Field[Any]) -> Parameter:
    kind, default = (list[str] | None, None) if option.type in _PARSERS else (option.type, option.default)
    annotation = Annotated[kind, typer.Option(flag_of(option.name), **option.metadata)]  # type: ignore[valid-type]
    return Parameter(option.name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation)


@options.reads_traces("ranks")
@takes_options(_parameter)
def whatif(
    paths: options.Paths, as_json: options.Json = False, *, reading: options.Reading, **changes: Any
) -> None:
    """Predict the step time and the peak memory after a change. With no option, rank the standard changes."""
    for name, texts in changes.items():
        if parse := _PARSERS.get(OPTIONS[name].type):
            changes[name] = parse(flag_of(name), texts or [])
    reading.prepare(paths)
    from tracekit.report import json_values
    from tracekit.report.whatif import whatif_text

    run = reading.open(paths)
    predictions = run.whatif(**changes)
    if as_json:
        rows = json_values.records(predictions)
        extra = {"changes": rows, "warnings": json_values.records(run.warnings())}
        typer.echo(json_values.dumps({"schema_version": json_values.SCHEMA_VERSION, **rows[0], **extra}))
    else:
        typer.echo(whatif_text(run, predictions, options.width()))


def _speedup(text: str) -> tuple[str, float]:
    pattern, _, factor = text.rpartition("=")
    try:
        if pattern:
            return pattern, float(factor)
    except ValueError:
        pass
    raise TracekitError(f"--speedup {text}: it lacks a pattern or a factor. Write it like 'gemm=2'.")
