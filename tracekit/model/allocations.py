"""One device's allocations over time, whatever recorded them."""

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from tracekit.model.columns import Array
from tracekit.model.sites import NO_SITE, Site


class Category(Enum):
    """What memory is for."""

    PARAMETERS = "parameters"
    GRADIENTS = "gradients"
    OPTIMIZER_STATE = "optimizer state"
    GATHERED = "gathered weights"  # whole copies of sharded parameters
    ACTIVATIONS = "activations"
    BACKWARD = "backward"  # gradients and temporaries, which a stack cannot tell apart
    TEMPORARIES = "temporaries"
    COMMUNICATION = "communication"
    OTHER = "other"
    UNKNOWN = "unknown"  # allocated before the recording, or without a stack


class Source(Enum):
    INSPECTED = "inspected steps"
    TRACE = "trace"
    SNAPSHOT = "snapshot"


class Limits(NamedTuple):
    """NaN where unknown."""

    capacity_bytes: float = math.nan
    usable_bytes: float = math.nan  # the part of it that the rank's tensors could take
    highest_bytes: float = math.nan  # the most in use since the job began


class Origin(NamedTuple):
    """What made an allocation."""

    category: Category = Category.UNKNOWN
    line: Site = NO_SITE
    operator: str = ""
    module: str = ""
    shape: str = ""  # such as `8 x 128`
    dtype: str = ""
    phase: str = ""


@dataclass(frozen=True)
class Failure:
    """An allocation that found no memory."""

    event: int
    asked_bytes: int
    needed_bytes: int  # what the allocator had to get from the device for it
    free_bytes: int  # on the device, outside the allocator
    origin: Origin


@dataclass(frozen=True)
class Allocations:
    """The arrays have one row per event. The first `earlier` rows set up what was there before recording."""

    device: str
    time_ns: Array  # since the first recorded event; NaN where unknown
    address: Array
    change_bytes: Array  # of the memory in use: positive for an allocation, negative for a release
    reserved_change_bytes: Array
    origin: Array  # an index in `origins`
    origins: list[Origin]
    earlier: int = 0
    failures: list[Failure] = field(default_factory=list)
    is_expandable: bool = False  # whether the allocator already grows its segments in place
    private_unused_bytes: int = 0  # unused in private pools, as of CUDA graphs, which nothing else may use
    source: Source = Source.SNAPSHOT
    absolute: bool = True  # whether the levels include what was allocated before the recording
    chosen: Array | None = None  # the events among which the peak is sought, if not all
    counted_bytes: Array | None = None  # the allocator's own level after each event, where it tells
    rest: Origin = field(default_factory=Origin)  # of what it counts beyond the blocks that are known
    step: Array | None = None  # -1 outside all
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True)
class Parts:
    """The level, in bytes, at the moments of a step that a change could make its peak; and its parts."""

    used: Array
    activations: Array  # These two grow with the batch.
    other_of_batch: Array
    model: Array  # parameters and their gradients
    state: Array  # the optimizer's, with the temporaries that it makes for all parameters at once
    updates: Array  # the temporaries that it makes for one parameter at a time
    # What each change would add; negative where it frees memory.
    recomputing: Array  # checkpointing every layer
    not_recomputing: Array
    keeping_gathered: Array  # FSDP2's `reshard_after_forward=False`
    updating_at_once: Array  # an optimizer's `foreach=True`
    gathering: Array  # FSDP2's whole copies and buffers in place of DDP's buckets
    layers: int  # how many of the model's repeated layers are trained
    largest_weight_share: float  # of all parameters' bytes
