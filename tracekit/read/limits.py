"""What the reader refuses. Each limit lies far above real traces; docs/input.md states them."""

from tracekit.errors import TracekitError

MAX_NESTING = 100  # levels inside one event or header value; real traces use 5
MAX_VALUE_BYTES = 32 * 2**20  # one event, header value or string
MAX_EXPANSION = 200  # bytes unpacked per compressed byte; real traces reach 10 to 35 with gzip
EXPANSION_ALLOWANCE = 16 * 2**20  # text that may come before that ratio applies
MAX_TEXT_BYTES = 2**40
MAX_ARCHIVE_MEMBERS = 1_000_000  # 16,384 ranks with 60 files each
MAX_HEADER_KEYS = 10_000  # real traces have a few dozen
MAX_NOT_EVENTS = 50_000  # items among the events that are something else, or beyond repair


class NotATrace(TracekitError):
    """A file that is something else, such as a configuration or a report. Skipped quietly in a folder."""


class Refused(Exception):
    """The cause and the remedy. `read_traces` adds the file's name."""


class OtherContent(Refused):
    """Becomes `NotATrace`."""

    def __init__(self, cause: str, remedy: str = "Give a file that torch.profiler wrote.") -> None:
        super().__init__(f"{cause}. {remedy}")


class Oversized(Refused):
    """One value is beyond a limit."""


def check_expansion(*, unpacked_bytes: int, packed_bytes: int) -> None:
    if unpacked_bytes > min(EXPANSION_ALLOWANCE + MAX_EXPANSION * packed_bytes, MAX_TEXT_BYTES):
        raise Refused(
            f"it unpacks to more than {MAX_EXPANSION} times its size or to more than "
            f"{MAX_TEXT_BYTES // 2**40} TiB, as no trace does. If you trust it, unpack it first."
        )


def pickle_memory_bytes(unpacked_bytes: int) -> int:
    """What reading a memory snapshot or a flight recorder's dump may take."""
    return 2**30 + 30 * unpacked_bytes


def pickle_cpu_seconds(unpacked_bytes: int) -> int:
    return 20 + unpacked_bytes // 2**20


def too_deep() -> Oversized:
    return Oversized(f"it nests more than {MAX_NESTING} levels deep, which no trace does. Record it again.")


def too_long() -> Oversized:
    return Oversized(
        f"one value in it is longer than {MAX_VALUE_BYTES // 2**20} MiB, which no trace has. Record it again."
    )
