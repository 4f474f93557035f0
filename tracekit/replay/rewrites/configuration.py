"""Another configuration of a job, and what a prediction for it rests on."""

from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from typing import Any, TypeVar

from tracekit.errors import TracekitError
from tracekit.model.demand import Demand

Value = TypeVar("Value")


class DoesNotApply(TracekitError):
    """An option that this job, or what was recorded of it, has no use for."""


class Outlook(IntEnum):
    """Which way to lean on what the trace cannot show. The two ends give a prediction its range."""

    HOPEFUL = 0
    LIKELY = 1
    GLOOMY = 2

    def pick(self, hopeful: Value, likely: Value, gloomy: Value) -> Value:
        return (hopeful, likely, gloomy)[self]


def option(default: Any, meaning: str, metavar: str | None = None) -> Any:
    """A field that is also the option of `whatif` with its name."""
    return field(default=default, metadata={"help": meaning, "metavar": metavar})


@dataclass(frozen=True)
class Configuration:
    """None or False leaves a setting as it was recorded."""

    batch_scale: float | None = option(None, "Each microbatch has FACTOR times as many samples.", "FACTOR")
    shard: str | None = option(
        None, "The replicas shard the `optimizer`'s state (ZeRO), or `all` of the model (FSDP).", "WHAT"
    )
    even_work: bool = option(False, "Each microbatch takes its stage's mean compute.")
    microbatches: int | None = option(None, "The pipeline runs the same batch in N microbatches.", "N")
    schedule: str | None = option(
        None, "The pipeline runs GPipe, 1F1B, Interleaved1F1B, LoopedBFS or InterleavedZeroBubble.", "NAME"
    )
    bucket_mb: float | None = option(None, "DDP's `bucket_cap_mb` is N.", "N")
    sync_once: bool = option(False, "Gradients are reduced only in the last microbatch.")
    prefetch: int | None = option(None, "FSDP gathers N units ahead.", "N")
    keep_unsharded: bool = option(False, "FSDP does not gather again for backward or the next microbatch.")
    data_parallel: int | None = option(None, "There are N replicas or shards, each with today's batch.", "N")
    bandwidth: float | None = option(
        None, "The bus bandwidth of data-parallel collectives, such as between nodes.", "GB_PER_S"
    )
    # These are no options of `whatif`. They are the fixes that `redundant_comm` advises.
    gather_once: bool = False
    no_barriers: bool = False
    no_object_gathers: bool = False
    no_second_reductions: bool = False

    def settings(self) -> dict[str, object]:
        """Those that are given, by name."""
        values = {setting.name: getattr(self, setting.name) for setting in fields(Configuration)}
        return {name: value for name, value in values.items() if value is not None and value is not False}

    def __or__(self, other: "Configuration") -> "Configuration":
        return replace(self, **other.settings())  # type: ignore[arg-type]


@dataclass
class Notes:
    assumptions: list[str] = field(default_factory=list)
    memory: list[str] = field(default_factory=list)  # sentences
    demand: Demand = field(default_factory=Demand)
    memory_is_unknown: bool = False  # whether memory changes by an amount that the trace cannot tell
    batch_ratio: float | None = None  # the new global batch over the recorded one, if the replicas change

    def costs_memory(self, sentence: str, extra_bytes: float) -> None:
        self.memory.append(sentence)
        self.demand = replace(self.demand, extra_bytes=self.demand.extra_bytes + extra_bytes)
