"""`tracekit whatif`."""

from typing import Annotated

import typer

from tracekit.cli import options
from tracekit.errors import TracekitError
from tracekit.text import numbers


@options.reads_traces("ranks")
def whatif(
    paths: options.Paths,
    fix_rank: Annotated[
        list[str] | None, typer.Option(metavar="N", help="The rank behaves as its peers do. Repeatable.")
    ] = None,
    no_host_overhead: Annotated[
        bool, typer.Option("--no-host-overhead", help="Dispatch takes no time.")
    ] = False,
    no_data_loading: Annotated[
        bool, typer.Option("--no-data-loading", help="Batches are ready at once.")
    ] = False,
    comm_speedup: Annotated[
        float | None, typer.Option(metavar="X", help="Transfers are X times as fast.")
    ] = None,
    compute_speedup: Annotated[
        float | None, typer.Option(metavar="X", help="Compute is X times as fast.")
    ] = None,
    speedup: Annotated[
        list[str] | None,
        typer.Option(
            metavar="REGEX=X",
            help="Matching kernels, operators or annotations are X times as fast. Repeatable.",
        ),
    ] = None,
    balance_stages: Annotated[
        bool, typer.Option("--balance-stages", help="All pipeline stages have equal work.")
    ] = False,
    on_ranks: Annotated[
        str | None, typer.Option(metavar="LIST", help="Confine the speed-ups to these ranks.")
    ] = None,
    as_json: options.Json = False,
    *,
    reading: options.Reading,
) -> None:
    """Predict the step time after changes, which combine. With none, rank the standard ones."""
    fixed = [rank for text in fix_rank or () for rank in numbers("--fix-rank", text) or ()]
    confined, factors = numbers("--on-ranks", on_ranks) or (), dict(map(_speedup, speedup or ()))
    from tracekit.report import json_values
    from tracekit.report.whatif import whatif_text

    run = reading.open(paths)
    predictions = run.whatif(
        fix_rank=fixed,
        no_host_overhead=no_host_overhead,
        no_data_loading=no_data_loading,
        comm_speedup=comm_speedup,
        compute_speedup=compute_speedup,
        speedup=factors,
        balance_stages=balance_stages,
        on_ranks=confined,
    )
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
