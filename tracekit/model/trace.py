"""One rank's recording as columns, whatever the format of its file.

Times are int64 nanoseconds after `TraceInfo.origin_ns`, so never negative. `name` indexes `Trace.names`,
`args` indexes `Trace.args`, and `thread` indexes `TraceInfo.threads`; all three are int32. An id that the
file does not give is -1.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Final

from tracekit.model.columns import Array, Columns

PROFILER = "torch.profiler"
STEP_MARKER = re.compile(r"ProfilerStep#([0-9]{1,15})\Z")


class HostCategory(IntEnum):
    OPERATOR = 0  # cpu_op; in old files annotations come as operators too
    ANNOTATION = 1  # user_annotation
    RUNTIME = 2  # cuda_runtime, and its ROCm and XPU equals
    DRIVER = 3  # cuda_driver
    OVERHEAD = 4  # the profiler's own notes, such as `Command Buffer Full`


class DeviceCategory(IntEnum):
    KERNEL = 0
    MEMCPY = 1
    MEMSET = 2


class HostEvents(Columns):
    """Spans on host threads, Python frames aside. Sorted by thread, then start, then longest first."""

    start: Array
    end: Array
    name: Array
    category: Array  # int8 HostCategory
    thread: Array
    correlation: Array  # int64; ties a runtime or driver call to its device work
    external_id: Array  # int64 `External id`
    sequence: Array  # int64: `Seq` of a collective, else autograd's `Sequence number`
    args: Array


class Frames(Columns):
    """Python frames (`python_function`), sorted as host events are."""

    start: Array
    end: Array
    name: Array
    thread: Array


class DeviceEvents(Columns):
    """Kernels, memcpys and memsets, sorted by start."""

    start: Array
    end: Array
    name: Array
    category: Array  # int8 DeviceCategory
    device: Array  # int32
    stream: Array  # int64
    correlation: Array
    external_id: Array
    sequence: Array  # int64 `Seq` of a collective
    args: Array


class SyncEvents(Columns):
    """`cuda_sync` events, sorted by start."""

    start: Array
    end: Array
    name: Array  # `Stream Wait Event`, `Event Sync`, `Stream Sync` or `Context Sync`
    stream: Array  # int64; the stream that waits or is synchronised
    correlation: Array  # of the runtime call that asked for the wait
    wait_on_stream: Array  # int64
    record_correlation: Array  # of the call that recorded the awaited event


class MemoryEvents(Columns):
    """`[memory]` instants, sorted by time."""

    time: Array
    thread: Array
    device_type: Array  # int8; 0 is the CPU
    device: Array  # int32
    address: Array  # int64
    bytes: Array  # int64; negative for a release
    allocated: Array  # int64 `Total Allocated`
    reserved: Array  # int64 `Total Reserved`


@dataclass(frozen=True)
class TraceWarning:
    """Something about the input that limits the answers."""

    code: str
    message: str


@dataclass
class ProcessGroup:
    ranks: Sequence[int]  # global ranks, as `rank_lists.compact` keeps them; empty if not all are known
    size: int
    description: str = ""  # `default_pg`, `mesh_dp`, ...
    threads: list[int] = field(default_factory=list)  # tids of its gloo workers, where `collect` saw them


@dataclass
class Thread:
    pid: str
    tid: str
    name: str = ""


@dataclass
class TraceInfo:
    """What a file says about itself."""

    path: str
    index_in_file: int = 0  # One file may hold several ranks.
    traces_in_file: int = 1
    merged: bool = False  # whether a tool put the file together from files of single ranks
    tool: str = PROFILER  # what recorded it
    has_device_events: bool = False
    origin_ns: int = 0  # the file's clock at the first event kept, `baseTimeNanoseconds` included
    length_ns: int = 0  # from there to the end of the last event
    rank: int | None = None  # as the file states it; not taken from its name
    world_size: int | None = None
    backend: str = ""
    host: str = ""
    profiler_steps: list[int] = field(default_factory=list)  # numbers of the host's ProfilerStep markers
    threads: list[Thread] = field(default_factory=list)
    groups: dict[str, ProcessGroup] = field(default_factory=dict)  # by group name
    devices: list[dict[str, Any]] = field(default_factory=list)  # for each GPU, by `GpuProperty`
    collector: dict[str, Any] = field(default_factory=dict)  # the `tracekit` key: see docs/collect.md
    warnings: list[TraceWarning] = field(default_factory=list)


class Argument:
    """The keys of `Trace.args`. Every reader fills those that its format has, and analyses use these names.

    They are spelled as torch.profiler spells them, so that an exported trace looks familiar in a viewer.
    """

    INPUT_SHAPES: Final = "Input Dims"
    INPUT_TYPES: Final = "Input type"
    INPUT_VALUES: Final = "Concrete Inputs"
    CALL_STACK: Final = "Call stack"
    FORWARD_THREAD: Final = "Fwd thread id"
    COLLECTIVE: Final = "Collective name"
    ELEMENTS_IN: Final = "In msg nelems"
    ELEMENTS_OUT: Final = "Out msg nelems"
    ELEMENT_TYPE: Final = "dtype"
    GROUP_SIZE: Final = "Group size"
    GROUP_NAME: Final = "Process Group Name"
    GROUP_DESCRIPTION: Final = "Process Group Description"
    GROUP_RANKS: Final = "Process Group Ranks"
    GROUP_FIRST_RANK: Final = "Global rank start"
    GROUP_RANK_STRIDE: Final = "Global rank stride"
    SOURCE_RANK: Final = "Src Rank"
    TARGET_RANK: Final = "Dst Rank"
    SPLIT_SIZES_IN: Final = "In split size"
    SPLIT_SIZES_OUT: Final = "Out split size"
    BYTES: Final = "bytes"
    GRID: Final = "grid"
    BLOCK: Final = "block"
    BLOCKS_PER_SM: Final = "blocks per SM"
    OCCUPANCY_PERCENT: Final = "est. achieved occupancy %"


class GpuProperty:
    """The keys of `TraceInfo.devices` that analyses use, beside `id` and `name`."""

    MAJOR_VERSION: Final = "computeMajor"  # of the compute capability
    MINOR_VERSION: Final = "computeMinor"
    MEMORY_BYTES: Final = "totalGlobalMem"


# These repeat from event to event, so each distinct combination is stored once, in `Trace.args`.
KEPT_ARGS: tuple[str, ...] = tuple(key for name, key in vars(Argument).items() if name.isupper())


@dataclass
class Trace:
    info: TraceInfo
    names: list[str]
    args: list[dict[str, Any]]  # the first is empty
    host: HostEvents
    frames: Frames
    device: DeviceEvents
    syncs: SyncEvents
    memory: MemoryEvents
