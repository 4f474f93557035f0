"""Describes a real gloo job. Importing this needs no torch."""

from dataclasses import dataclass, field

SKIP, WARMUP, ACTIVE = 2, 1, 6  # steps; ACTIVE divides by every fault's period


@dataclass(frozen=True)
class Workload:
    """`layout` is "ddp", "fsdp" or a pipeline schedule, such as "GPipe" or "Interleaved1F1B".

    Compute is a timed wait: `forward_ms` and `backward_ms` a layer and, in a pipeline, a microbatch;
    there each stage has `layers` layers. The mappings go from a rank to the size of its fault.
    """

    layout: str = "ddp"
    ranks: int = 2
    layers: int = 3
    forward_ms: float = 14
    backward_ms: float = 28
    microbatches: int = 8
    compute_factor: dict[int, float] = field(default_factory=dict)  # the same operators, slower
    extra_layers: dict[int, int] = field(default_factory=dict)  # in that rank's stage; may be negative
    stall_ms: dict[int, float] = field(default_factory=dict)
    stall_in: str = "between"  # or "forward" or "backward"
    stall_rotates: bool = False  # the ranks in `stall_ms` take turns
    loader_ms: dict[int, float] = field(default_factory=dict)
    garbage: dict[int, int] = field(default_factory=dict)  # objects that a full collection walks each step
    checkpoint_ms: dict[int, float] = field(default_factory=dict)  # every third step
    tiny_collectives: int = 0


def everywhere(ranks, size):
    return dict.fromkeys(range(ranks), size)


def pipeline(schedule, ranks=2, **options):
    """A pipeline whose steps take about as long as those of the other layouts."""
    return Workload(schedule, ranks, **{"layers": 2, "forward_ms": 3, "backward_ms": 6, **options})
