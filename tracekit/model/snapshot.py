"""What one rank was doing when its job stood still: its stacks and its collectives."""

from dataclasses import dataclass, field
from enum import Enum

from tracekit.model.sites import Site

Stack = tuple[Site, ...]  # innermost first


@dataclass(frozen=True)
class Group:
    name: str  # torch's name for it, which all members share
    description: str = ""
    ranks: tuple[int, ...] = ()  # empty if unknown


@dataclass(frozen=True)
class Operation:
    """One collective, send or receive that a rank has called."""

    group: str  # the group's name
    kind: str  # as in `all_reduce`, `send` or `recv`
    number: int | None  # its place among the group's collectives, from 1; None for a send or receive
    backend: str
    pending: bool
    started: bool = False  # on the device. NCCL tells this only with TORCH_NCCL_ENABLE_TIMING=1.
    group_peer: int | None = None  # of a send or receive, counted within the group
    shapes: tuple[tuple[int, ...], ...] = ()
    dtypes: tuple[str, ...] = ()
    created_ns: int = 0
    group_id: int | None = None  # the rank's own number for the group
    stack: Stack = ()  # where it was called
    captured: bool = False  # in a CUDA graph, whose replays the recorder does not see


@dataclass(frozen=True)
class Counter:
    """The numbers of the last operations that a rank enqueued and completed in one group."""

    enqueued: int
    completed: int


@dataclass(frozen=True)
class Dump:
    """What PyTorch's flight recorder holds for one rank."""

    operations: tuple[Operation, ...] = ()  # oldest first; perhaps only the pending ones
    groups: dict[str, Group] = field(default_factory=dict)
    counters: dict[int, Counter] = field(default_factory=dict)  # by `Operation.group_id`


@dataclass(frozen=True)
class Thread:
    name: str
    stack: Stack


class Condition(Enum):
    """What is known of a rank's process."""

    STILL = "still"  # It has saved its state, and does not move.
    RUNNING = "running"  # It ends steps, or gets on with other work.
    HOLDS_GIL = "holds_gil"
    DEAD = "dead"
    STOPPED = "stopped"  # by SIGSTOP or a debugger
    EXITED = "exited"
    SILENT = "silent"  # Its heartbeat has ceased, and nobody on its host has said why.
    NO_DUMP = "no_dump"


@dataclass(frozen=True)
class Snapshot:
    rank: int
    condition: Condition
    dump: Dump = field(default_factory=Dump)
    threads: tuple[Thread, ...] = ()  # the training thread first
    host: str = ""
    step: int | None = None  # the one that has not ended
    stalled_s: float | None = None  # since the last step ended
    still_s: float = 0.0  # since it last moved
    evaluating: bool = False
    saving: bool = False
    accelerator: bool = False
    knows_limit: bool = True  # False if the watchdog had no usual step to judge the stall by

    @property
    def stack(self) -> Stack:
        return self.threads[0].stack if self.threads else ()
