"""`tracekit whatif`."""

from typing import Annotated, Any

import typer

from tracekit.cli import options
from tracekit.errors import TracekitError
from tracekit.text import numbers

_CONFIGURATION = "Another configuration"


def _setting(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=meaning, rich_help_panel=_CONFIGURATION)


def _switch(flag: str, meaning: str) -> Any:
    return typer.Option(flag, help=meaning, rich_help_panel=_CONFIGURATION)


@options.reads_traces("ranks")
def whatif(
    paths: options.Paths,
    fix_rank: Annotated[
        list[str] | None, typer.Option(metavar="N", help="The rank behaves as its peers do. Repeatable.")
    ] = None,
    no_host_overhead: Annotated[
        bool, typer.Option("--no-host-overhead", help="The host launches work in no time.")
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
    no_host_time: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OWNER",
            help="One owner's host time is removed: dtensor, fsdp, optimizer, ddp, autograd, python, gc and "
            "the others of `analyze --show dispatch`. Repeatable.",
        ),
    ] = None,
    hide_copies: Annotated[
        bool, typer.Option("--hide-copies", help="Copies to and from the host overlap with compute.")
    ] = False,
    even_work: Annotated[
        bool, typer.Option("--even-work", help="Each microbatch takes its stage's mean compute.")
    ] = False,
    microbatches: Annotated[
        int | None, _setting("N", "The pipeline runs the same batch in N microbatches.")
    ] = None,
    schedule: Annotated[
        str | None,
        _setting(
            "NAME", "The pipeline runs GPipe, 1F1B, Interleaved1F1B, LoopedBFS or InterleavedZeroBubble."
        ),
    ] = None,
    bucket_mb: Annotated[float | None, _setting("N", "DDP's `bucket_cap_mb` is N.")] = None,
    sync_once: Annotated[
        bool, _switch("--sync-once", "Gradients are reduced only in the last microbatch.")
    ] = False,
    prefetch: Annotated[int | None, _setting("N", "FSDP gathers N units ahead.")] = None,
    keep_unsharded: Annotated[
        bool, _switch("--keep-unsharded", "FSDP does not gather again for backward or the next microbatch.")
    ] = False,
    data_parallel: Annotated[
        int | None, _setting("N", "There are N replicas or shards, each with today's batch.")
    ] = None,
    bandwidth: Annotated[
        float | None,
        _setting("GB_PER_S", "The bus bandwidth of data-parallel collectives, such as between nodes."),
    ] = None,
    as_json: options.Json = False,
    *,
    reading: options.Reading,
) -> None:
    """Predict the step time after a change. Options combine; with none, the standard changes are ranked."""
    fixed = [rank for text in fix_rank or () for rank in numbers("--fix-rank", text) or ()]
    confined = numbers("--on-ranks", on_ranks) or ()
    factors = dict(map(_speedup, speedup or ()))
    reading.prepare(paths)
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
        no_host_time=[owner for text in no_host_time or () for owner in text.split(",")],
        hide_copies=hide_copies,
        even_work=even_work,
        microbatches=microbatches,
        schedule=schedule,
        bucket_mb=bucket_mb,
        sync_once=sync_once,
        prefetch=prefetch,
        keep_unsharded=keep_unsharded,
        data_parallel=data_parallel,
        bandwidth=bandwidth,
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
