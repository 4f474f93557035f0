"""What the reader refuses. Each limit lies far above real traces; docs/input.md states them."""

from tracekit.errors import TracekitError

MAX_NESTING = 100  # levels inside one event or header value; real traces use 5
MAX_VALUE_BYTES = 32 * 2**20  # one event, header value or string
MAX_EXPANSION = 200  # text per byte of gzip; real traces reach 10 to 35
EXPANSION_ALLOWANCE = 16 * 2**20  # text that may come before that ratio applies
MAX_TEXT_BYTES = 2**40
MAX_HEADER_KEYS = 10_000
MAX_NOT_EVENTS = 50_000  # items among the events that are something else, or beyond repair


class NotATrace(TracekitError):
    """JSON that is something else, such as a configuration or a report. Skipped quietly in a folder."""


class Refused(Exception):
    """The cause and the remedy. `read_trace` adds the file's name."""


class OtherJson(Refused):
    """Becomes `NotATrace`."""


class Oversized(Refused):
    """One value is beyond a limit."""


def too_deep() -> Oversized:
    return Oversized(f"it nests more than {MAX_NESTING} levels deep, which no trace does. Record it again.")


def too_long() -> Oversized:
    return Oversized(
        f"one value in it is longer than {MAX_VALUE_BYTES // 2**20} MiB, which no trace has. Record it again."
    )
