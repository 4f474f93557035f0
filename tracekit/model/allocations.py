"""One device's allocations over time, whatever recorded them."""

from dataclasses import dataclass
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
    earlier: int
    failures: list[Failure]
    is_expandable: bool = False  # whether the allocator already grows its segments in place
    private_unused_bytes: int = 0  # unused in private pools, as of CUDA graphs, which nothing else may use
