"""The `live/` folder of a collected job: each rank's heartbeat, and what its watchdog has saved.

The job may be writing these files as they are read. Each but the step log is replaced whole.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from tracekit.errors import TracekitError
from tracekit.model.sites import Site, SiteKind
from tracekit.model.snapshot import Condition, Dump, Group, Operation, Snapshot, Thread
from tracekit.model.vocabulary.stalls import COLLECTOR_FILE
from tracekit.read.files import Warn, cut_text, ignore, text_of
from tracekit.text import printable, shorten
from tracekit_collectors.protocol import live

LIVE = "live"
REQUESTS = "requests"  # in `live/`: all windows that were asked for, as JSON

# A heartbeat may be this late, beyond its interval, through a busy host, NFS's caches or the clocks' skew.
LATE_SECONDS = 10.0
# Peers that still wait this long after a rank has gone were not merely killed along with it.
OUTLIVED_SECONDS = 2.0

_RANK_FOLDER = re.compile(r"rank(\d{1,7})")
_THREAD_LINE = re.compile(r"(?:Current thread|Thread) (0x[0-9a-f]+)")
_FRAME_LINE = re.compile(r'  File "(.*)", line (\d{1,9}) in (.*)')

Record = TypeVar("Record")
DumpReader = Callable[[Path], Dump]


class Answer(msgspec.Struct):
    first_step: int
    accepted: bool


Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class SampledStack(NamedTuple):
    lines: list[int]  # indices into the samples' `lines`, the innermost first
    may_wait: bool  # for another rank
    in_model: bool
    thread: str = ""  # another one that held the GIL, whose lines these are


class LineSamples(msgspec.Struct):
    lines: list[tuple[str, int, str, int]]  # the file, the line's number, the function and a checksum
    stacks: list[SampledStack]
    step: list[Count]  # of each sample
    stack: list[int]  # an index into `stacks`, for each sample
    waits: list[tuple[Count, Count, Count]] = []  # a step, the time, and all waits for a core so far, in ms

    def __post_init__(self) -> None:
        lines = {line for stack in self.stacks for line in stack.lines}
        are_known = lines <= set(range(len(self.lines))) and set(self.stack) <= set(range(len(self.stacks)))
        if len(self.step) != len(self.stack) or not are_known:
            raise ValueError("the samples do not match their lines")


class Updates(msgspec.Struct):
    """Those of one of several optimizers."""

    optimizer: str  # its class
    line: tuple[str, int, str] | None
    first: int  # This and `last` number the updates of all optimizers.
    last: int
    count: Annotated[int, msgspec.Meta(ge=0)]
    timed: int  # how many of them `seconds` covers
    seconds: float


class WallTotals(msgspec.Struct):
    elapsed_s: float  # since the rank imported torch
    steps: int
    seconds: dict[str, float]  # by part; training steps are the rest
    counts: dict[str, int]  # of the steps that held each part
    before_first_step: dict[str, float] = {}  # the seconds of the parts that are timed calls
    start_up: dict[str, float] = {}  # the seconds of `imports` and `compiling`
    updates: list[Updates] = []


@dataclass(frozen=True)
class GpuReading:
    """None stands for what the device does not report."""

    step: int
    clock_mhz: float | None
    temperature_c: float | None
    power_w: float | None
    throttled_by: list[str] | None


class Heartbeat(msgspec.Struct):
    rank: int
    world_size: int | None
    host: str
    pid: int
    time: float  # seconds since the Unix epoch
    interval_s: float
    step: int  # the one now running
    running_s: float  # how long it has been
    usual_s: float | None  # the median of the latest steps
    ended: bool
    recording: bool
    selected: bool  # by --ranks
    accelerator: bool
    trainer: str  # the training thread, as faulthandler names it
    hang_after_s: float | None  # None if the watchdog is off
    knows_limit: bool
    answer: Answer | None  # to the latest request for a window
    wall: WallTotals | None = None


class Request(msgspec.Struct):
    first_step: int
    steps: int
    reason: str  # `capture`, or the kind of change that `--watch` saw

    def __str__(self) -> str:
        last_step = self.first_step + self.steps - 1
        return f"step {last_step}" if self.steps == 1 else f"steps {self.first_step}-{last_step}"


class ProcessNote(msgspec.Struct):
    condition: Condition
    time: float  # when it was first seen so


class Failure(msgspec.Struct):
    time: float
    frames: list[tuple[str, int, str]]
    exception: str = ""  # its type; empty if the script asked to exit
    reason: str = ""  # one of those in `protocol.live`, or empty
    status: int = 0  # of that exit
    rank_is_known: bool = True  # It may not be before the process has joined its job.
    lines: list[tuple[str, int, str, int]] = []  # the user's frames again, as in `LineSamples`

    def named(self, site: Site) -> Site:
        """A frame's site as all other records name it: from the job's folder, and with its checksum."""
        for file, line, _, checksum in self.lines:
            if line == site.line and f"/{site.file}".endswith(f"/{file.removeprefix('/')}"):
                return replace(site, file=printable(file), checksum=checksum)
        return site


class Reaped(msgspec.Struct):
    time: float  # when the launcher saw that the process had ended
    status: int  # negative for a signal
    outlived: bool  # whether the launcher saw it alive after another rank had failed


class _Transfer(msgspec.Struct):
    direction: str
    group: str | None
    group_peer: int


class _GroupNote(msgspec.Struct):
    ranks: tuple[int, ...]
    description: str = ""


class _ThreadNote(msgspec.Struct):
    name: str
    frames: list[tuple[str, int, str]]


class Stall(msgspec.Struct):
    time: float
    step: int
    stalled_s: float
    still_s: float | None  # None while the rank gets on with something
    evaluating: bool
    saving: bool
    threads: list[_ThreadNote]
    groups: dict[str, _GroupNote]
    transfer: _Transfer | None
    complete: bool  # False while the collectives are being dumped
    got_past: bool = False  # whether the rank went on from there, and ended by itself


@dataclass(frozen=True)
class LiveRank:
    folder: Path
    heartbeat: Heartbeat
    stall: Stall | None
    held_gil: str  # what faulthandler wrote; empty unless the GIL is being held
    process: ProcessNote | None
    failure: Failure | None = None
    reaped: Reaped | None = None

    @property
    def has_stalled(self) -> bool:
        return self.stall is not None or bool(self.held_gil)

    def step_is_known(self, now: float) -> bool:
        """Heartbeats are some steps apart, so the last one before they ceased may be from an earlier step."""
        beat = self.heartbeat
        has_ceased = bool(self.held_gil) or self.process is not None or self.is_late(now)
        return beat.ended or self.stall is not None or not has_ceased

    def is_late(self, now: float | None = None) -> bool:
        beat = self.heartbeat
        return (now or time.time()) - beat.time > beat.interval_s + LATE_SECONDS


def read_record(path: Path, kind: type[Record], warn: Warn = ignore) -> Record | None:
    """None if the file is missing or damaged."""
    with _left_out_if_damaged(path, warn):
        return msgspec.json.decode(text_of(path), type=kind)
    return None


def gpu_readings(folder: Path, warn: Warn = ignore) -> list[GpuReading]:
    """A last line that is still being written is left out."""
    path, decoder = folder / live.GPU_LOG, msgspec.json.Decoder(GpuReading)
    with _left_out_if_damaged(path, warn):
        lines, _, last = text_of(path).rpartition("\n")
        readings = decoder.decode_lines(lines)
        try:
            readings += decoder.decode_lines(last)
        except msgspec.DecodeError:
            warn(cut_text(path))
        return readings
    return []


@contextmanager
def _left_out_if_damaged(path: Path, warn: Warn) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass
    except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = shorten(getattr(error, "strerror", None) or str(error), 160)
        warn(f"{path} cannot be read ({cause}), so the report lacks what it held. Copy it again, unchanged.")


def rank_folders(job_folder: Path) -> dict[int, Path]:
    matches = ((_RANK_FOLDER.fullmatch(path.name), path) for path in job_folder.glob(f"{LIVE}/rank*"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def live_ranks(job_folder: Path, warn: Warn = ignore) -> dict[int, LiveRank]:
    """The ranks that have written a heartbeat."""
    ranks = {rank: live_rank(folder, warn) for rank, folder in rank_folders(job_folder).items()}
    return {rank: found for rank, found in ranks.items() if found is not None}


def live_rank(folder: Path, warn: Warn = ignore) -> LiveRank | None:
    heartbeat = read_record(folder / live.STATE, Heartbeat, warn)
    if heartbeat is None:
        return None
    held_gil = ""
    with suppress(OSError):
        held_gil = (folder / live.HELD_GIL).read_text("utf-8", errors="replace")
    return LiveRank(
        folder,
        heartbeat,
        read_record(folder / live.STALL, Stall, warn),
        held_gil,
        read_record(folder / live.PROCESS, ProcessNote, warn),
        read_record(folder / live.FAILURE, Failure, warn),
        read_record(folder / live.EXIT, Reaped, warn),
    )


def requests_of(job_folder: Path) -> list[Request]:
    return read_record(job_folder / LIVE / REQUESTS, list[Request]) or []


def snapshots(ranks: dict[int, LiveRank], is_over: bool, read_dump: DumpReader) -> dict[int, Snapshot]:
    """What every rank of the job is doing. Empty unless one of them has stalled."""
    latest_step = max((rank.heartbeat.step for rank in ranks.values()), default=0)
    ranks = {number: _without_old_report(rank, latest_step) for number, rank in ranks.items()}
    stalled = [rank for rank in ranks.values() if rank.has_stalled]
    if not stalled:
        return {}
    last_report = max(rank.stall.time if rank.stall else rank.heartbeat.time for rank in stalled)
    world_size = max(rank.heartbeat.world_size or 0 for rank in ranks.values())
    absent = {rank: Snapshot(rank, Condition.NO_DUMP) for rank in range(world_size)}
    knows_limit = any(rank.heartbeat.knows_limit for rank in ranks.values())  # Some ranks never step.
    return absent | {
        number: replace(_snapshot(number, rank, last_report, is_over, read_dump), knows_limit=knows_limit)
        for number, rank in ranks.items()
    }


def _without_old_report(rank: LiveRank, latest_step: int) -> LiveRank:
    """A rank can get past a stall, and die before it withdraws its report. Its peers have then moved on."""
    is_old = rank.process is not None and latest_step - rank.heartbeat.step > 1
    return replace(rank, stall=None) if is_old else rank


def _snapshot(
    number: int, rank: LiveRank, last_report: float, is_over: bool, read_dump: DumpReader
) -> Snapshot:
    beat, stall = rank.heartbeat, rank.stall
    snapshot = Snapshot(
        rank=number,
        condition=_condition(rank, last_report),
        host=beat.host,
        step=beat.step,
        accelerator=beat.accelerator,
    )
    if rank.held_gil:
        # It cannot say how long it has held it. Unless its parent has seen it go, it still does.
        until = rank.process.time if rank.process else last_report if is_over else time.time()
        held_s = max(beat.hang_after_s or 0.0, until - beat.time)
        threads = _faulthandler_threads(rank.held_gil, beat.trainer)
        dump = _saved_dump(rank.folder, stall, read_dump) if stall else Dump()
        return replace(
            snapshot, threads=threads, dump=dump, stalled_s=beat.running_s + held_s, still_s=held_s
        )
    if stall is None:
        return snapshot
    return replace(
        snapshot,
        dump=_saved_dump(rank.folder, stall, read_dump),
        threads=tuple(Thread(thread.name, stack_from(thread.frames)) for thread in stall.threads),
        stalled_s=stall.stalled_s,
        still_s=stall.still_s or 0.0,
        evaluating=stall.evaluating,
        saving=stall.saving,
    )


def _condition(rank: LiveRank, last_report: float) -> Condition:
    """A rank's own report stands after its death: a hung job is usually killed before it is analysed."""
    beat, stall = rank.heartbeat, rank.stall
    stands_still = stall is not None and stall.still_s is not None and stall.complete
    if rank.held_gil:
        return Condition.HOLDS_GIL
    if stall is not None and stands_still and not (stall.evaluating or stall.saving):
        return Condition.STILL
    if beat.ended and last_report - beat.time > OUTLIVED_SECONDS:
        return Condition.EXITED
    if rank.process is not None and last_report - rank.process.time > OUTLIVED_SECONDS:
        return rank.process.condition
    if not beat.ended and rank.is_late(last_report - (beat.hang_after_s or 0.0)):
        return Condition.SILENT
    return Condition.STILL if stands_still else Condition.RUNNING


def _saved_dump(folder: Path, stall: Stall, read_dump: DumpReader) -> Dump:
    """The dumps of all backends as one, with the groups and the transfer that gloo's dump lacks."""
    dumps = []
    for path in sorted(folder.glob(f"*{live.DUMP_SUFFIX}")):
        with suppress(TracekitError):  # The rank has gone on, and removed it.
            dumps.append(read_dump(path))
    operations = sorted((op for dump in dumps for op in dump.operations), key=lambda op: op.created_ns)
    groups = {name: group for dump in dumps for name, group in dump.groups.items()}
    groups |= {name: Group(name, note.description, note.ranks) for name, note in stall.groups.items()}
    transfer = stall.transfer
    if transfer is not None and transfer.group is not None:
        recorded = any(op.pending and op.number is None for op in operations)
        if not recorded:
            awaited = Operation(
                transfer.group, transfer.direction, None, "gloo", pending=True, group_peer=transfer.group_peer
            )
            first_pending = next(
                (index for index, op in enumerate(operations) if op.pending), len(operations)
            )
            operations.insert(first_pending, awaited)
    return Dump(tuple(operations), groups, dumps[0].counters if len(dumps) == 1 else {})


def stack_from(frames: list[tuple[str, int, str]]) -> tuple[Site, ...]:
    return tuple(Site(SiteKind.FRAME, function, file, line) for file, line, function in frames)


def _faulthandler_threads(text: str, trainer: str) -> tuple[Thread, ...]:
    """The job's threads, with the training thread first."""
    frames_by_thread: dict[str, list[tuple[str, int, str]]] = {}
    frames: list[tuple[str, int, str]] = []
    for line in text.splitlines():
        if opening := _THREAD_LINE.match(line):
            frames = []
            frames_by_thread[hex(int(opening[1], 16))] = frames
        elif frame := _FRAME_LINE.fullmatch(line):
            frames.append((frame[1], int(frame[2]), frame[3]))
    threads = [
        thread
        for thread in sorted(frames_by_thread, key=lambda thread: thread != trainer)
        if thread == trainer
        or not any(COLLECTOR_FILE.search(file) for file, _, _ in frames_by_thread[thread])
    ]
    return tuple(Thread(f"thread {thread}", stack_from(frames_by_thread[thread])) for thread in threads)
