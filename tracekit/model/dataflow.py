"""One rank's inspected steps: what each operator read and wrote. docs/needless-work.md describes the file.

An operator is an outermost one, with all that it called. A storage is one allocation: memory that is used
again gets a new number. Tensors, places, lines and modules are indices into the lists of `Dataflow`.
"""

import math
from enum import IntEnum
from typing import Annotated

import msgspec

from tracekit.model.sites import Site, SiteKind

FORMAT = "tracekit-dataflow"
VERSION = 1
NODE_PREFIX = "autograd::engine::evaluate_function: "  # of a backward node's span
GLOO_THREAD = "gloo"  # stands for the span of a block that one of gloo's threads made

Index = Annotated[int, msgspec.Meta(ge=0, lt=2**48)]


class Effect(IntEnum):
    PURE = 0  # What it writes depends only on what it reads.
    VIEW = 1  # It computes nothing.
    VARYING = 2  # Its result is new each time: random, not initialised, or made from Python's data.
    VISIBLE = 3  # It matters beyond its results: a collective, a Python value, code that we cannot see into.
    UNSEEN = 4  # It may have read and written any storage.


class Role(IntEnum):
    """The part that an operator plays in keeping a parameter's gradient."""

    NONE = 0
    ACCUMULATES = 1
    REDUCES = 2  # DDP's copies into and out of a bucket, and the all-reduce between them


class Tensor(msgspec.Struct, array_like=True, frozen=True, gc=False):
    storage: Index
    offset: Index  # in elements, as the strides are
    shape: tuple[Index, ...]
    strides: tuple[int, ...]
    dtype: str
    item_bytes: Index
    device: str

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        """One past the last element of the storage that it reaches."""
        return (
            self.offset
            + 1
            + sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=False))
        )

    def overlaps(self, other: "Tensor") -> bool:
        same_units = self.item_bytes == other.item_bytes
        apart = same_units and (self.end <= other.offset or other.end <= self.offset)
        return self.storage == other.storage and not apart


class Operator(msgspec.Struct, array_like=True, gc=False):
    name: str  # '' for what is no operator of the training thread, such as a call of an extension
    effect: Effect
    step: Index  # 0 or 1
    place: int = -1
    inputs: tuple[Index, ...] = ()
    other_reads: tuple[Index, ...] = ()  # by the operators inside it
    writes: tuple[Index, ...] = ()  # in place
    creates: tuple[Index, ...] = ()  # its results first, then what it saves for backward and its temporaries
    results: Index = 0  # how many of `creates` it returns
    arguments: int = -1  # a code for all its arguments other than tensors; -1 if some are unknown
    node: str = ""  # the name of the backward node that ran it
    node_run: int = -1  # the same for all operators of one run of a node
    forward: int = -1  # the operator that made that node
    records: bool = False  # whether autograd recorded it. In a node, that is recomputation.
    role: Role = Role.NONE
    differentiated: bool = False  # whether a backward pass went through it
    told: tuple[Index, ...] = ()  # operators that gave Python a value, from which its numbers may come


class Place(msgspec.Struct, array_like=True):
    stack: tuple[Index, ...]  # the user's lines, the outermost first
    module: int
    compiled: bool
    in_library: bool  # whether a library's module was running, below the last of those lines


class Batch(msgspec.Struct):
    """Counts of a mask, of the tokens given to an embedding, or of the labels given to a loss."""

    kind: str  # mask, padding_idx, ignore_index, tokens (which may end in a run of one token) or positions
    rows: Index
    length: Index
    extends: bool  # whether the tokens are those of the embedding's last call, with one more in each row
    longest: Index = 0  # This and the next two are over the rows' lengths without padding; 0 if unknown.
    real: Index = 0
    squares: Index = 0
    operator: Index = 0  # the next one
    storage: int = -1


class Block(msgspec.Struct, array_like=True, gc=False):
    """One allocation, as the allocator reported it or as it was found alive at the end."""

    size_bytes: Index
    made: int = -1  # the event; -1 if it is older than the steps
    freed: int = -1  # the first event at which it is gone; -1 if it outlived them
    tensor: int = -1  # what an operator made in it, where that is known
    span: str = ""  # the span of FSDP or of an optimizer in which it was made
    owner: str = ""  # This and the rest are as the job's modules and optimizers told, if they held it.
    module: str = ""
    shape: tuple[Index, ...] = ()
    dtype: str = ""


class Memory(msgspec.Struct):
    """One device's allocations and releases, which are its events."""

    device: str  # `cpu`, or `gpu` and its number
    blocks: list[Block]
    time_ns: list[Index]  # of each event
    operator: list[Index]  # for each event, the one that was running or came next
    used_bytes: list[Index] = []  # a GPU's own counts after each event
    reserved_bytes: list[Index] = []
    capacity_bytes: Index = 0  # This and the rest are 0 if unknown.
    usable_bytes: Index = 0  # the part of the capacity that the rank's tensors could take
    highest_bytes: Index = 0  # the most in use since the job began

    def is_consistent(self, tensors: int, operators: int) -> bool:
        events = len(self.time_ns)
        return (
            len(self.operator) == events > 0
            and len(self.used_bytes) == len(self.reserved_bytes) in (0, events)
            and max(self.operator) < operators
            and all(-1 <= one.made < events and -1 <= one.freed < events for one in self.blocks)
            and all(-1 <= one.tensor < tensors for one in self.blocks)
        )


class Dataflow(msgspec.Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    first_step: int
    lines: list[tuple[str, int, str, int]]  # the file, the line, its function and its checksum
    places: list[Place]
    modules: list[tuple[str, str]]  # the path and the class
    setup_lines: dict[str, list[Index]]  # by what their text shows: fixed_length, pads, loader or seed
    # The setup line `takes_batches` is the one that was seen to take batches from a DataLoader.
    has_loader: bool  # whether the steps took batches from a DataLoader
    batches: list[Batch]
    hashes: list[str]  # of each step's data; '' if unknown
    replicas: list[int]  # the ranks of DDP's group
    tensors: list[Tensor] = []
    operators: list[Operator] = []
    gradients: list[Index] = []  # tensors
    stray_gradients: list[tuple[Index, Index]] = []  # a parameter that no optimizer holds, and its gradient
    # The rest are storages. One that no operator creates was there before the steps.
    alive: list[Index] = []  # at the end
    private: list[Index] = []  # alive at the end, and out of the reach of NumPy and other processes
    private_inputs: list[Index] = []  # a model's inputs that were out of that reach when it was called
    exposed: list[Index] = []  # Their address was taken, so anything may read or write them.
    parameters: list[Index] = []
    trained: list[Index] = []
    optimizer_state: list[Index] = []
    weights: list[Index] = []  # the parameters of all modules, or their shards
    memory: list[Memory] = []

    def site(self, line: int) -> Site:
        file, number, function, checksum = self.lines[line]
        return Site(SiteKind.FRAME, function, file=file, line=number, checksum=checksum)

    def place_of(self, operator: Operator) -> Place:
        """For an operator of the backward pass, that of its forward."""
        place = self.operators[operator.forward].place if operator.forward >= 0 else operator.place
        return self.places[place] if place >= 0 else _NOWHERE

    def storages(self, *tensors: tuple[int, ...]) -> list[int]:
        return [self.tensors[tensor].storage for some in tensors for tensor in some]

    def is_consistent(self) -> bool:
        """Whether every index is within its list."""
        operators = self.operators
        tensors = [*self.gradients, *(one for pair in self.stray_gradients for one in pair)]
        tensors += [
            max(one.inputs + one.other_reads + one.writes + one.creates, default=-1) for one in operators
        ]
        lines = [
            line
            for some in (*self.setup_lines.values(), *(one.stack for one in self.places))
            for line in some
        ]
        return (
            max(tensors, default=-1) < len(self.tensors)
            and max(lines, default=-1) < len(self.lines)
            and all(place.module < len(self.modules) for place in self.places)
            and all(one.place < len(self.places) and one.forward < len(operators) for one in operators)
            and all(one.results <= len(one.creates) for one in operators)
            and all(one.is_consistent(len(self.tensors), len(operators)) for one in self.memory)
        )


_NOWHERE = Place((), -1, compiled=False, in_library=False)
