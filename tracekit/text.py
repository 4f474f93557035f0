"""Numbers and untrusted names as words for people."""

import os
import re
from collections.abc import Iterable, Sequence

from tracekit.errors import TracekitError

_MOST_NUMBERS = 1_000_000
# Control characters, line separators and the marks that reorder text on screen.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with nothing left that a terminal would act on."""
    return _UNPRINTABLE.sub("?", text)


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def told_apart(names: Sequence[str], width: int) -> list[str]:
    """Each name within `width`, cut in the middle. Names that would then look alike are cut elsewhere."""
    tail = (width - 3) // 2
    head = width - 3 - tail
    alike: dict[str, set[str]] = {}
    for name in names:
        cut = name if len(name) <= width else f"{name[:head]}...{name[-tail:]}"
        alike.setdefault(cut, set()).add(name)
    short = {}
    for cut, same in alike.items():
        shared = len(os.path.commonprefix(list(same)))  # noqa: RUF071 (they are not paths)
        # A few shared characters stay before the difference, to give it some context.
        from_difference = max(shared - width // 5, 0)
        for name in same:
            short[name] = cut if len(same) == 1 else shorten(f"...{name[from_difference:]}", width)
    return [short[name] for name in names]


def duration(us: float) -> str:
    """Microseconds in the handiest unit, to three digits."""
    for unit, scale in (("s", 1e6), ("ms", 1e3), ("us", 1.0)):
        value = us / scale
        if abs(value) >= 0.9995 or unit == "us":
            decimals = 0 if abs(value) >= 99.95 or not value else 1 if abs(value) >= 9.995 else 2
            return f"{value:.{decimals}f} {unit}"
    raise AssertionError("the last unit takes every value")


def size(count: float, decimals: int = 1) -> str:
    """Bytes in binary units."""
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(count) >= scale:
            return f"{count / scale:.{0 if abs(count) >= 100 * scale else decimals}f} {unit}"
    return f"{count:.0f} B"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def ranges(numbers: Iterable[int], most: int = 8) -> str:
    """`0-3, 7, 9`, cut after `most` pieces."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    pieces = [str(a) if a == b else f"{a}, {b}" if b == a + 1 else f"{a}-{b}" for a, b in runs]
    return ", ".join([*pieces[:most], "..."] if len(pieces) > most else pieces)


def numbers(option: str, text: str | None) -> list[int] | None:
    """`0,4-7` as a list."""
    if text is None:
        return None
    result: list[int] = []
    for piece in text.split(","):
        found = re.fullmatch(r"\s*(\d{1,15})(?:\s*[-\u2013]\s*(\d{1,15}))?\s*", piece)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not 0 < len(span) <= _MOST_NUMBERS:
            raise TracekitError(f"{option} {text}: `{piece}` is no number or range. Write it like 0,4-7.")
        result += span
    return result


def numbers_or_all(option: str, text: str | None) -> list[int] | None:
    """As `numbers`, with None for `all`."""
    return None if text is not None and text.strip().lower() == "all" else numbers(option, text)


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """`step 2` or `steps 0-3`."""
    distinct = set(numbers)
    return f"{noun} {ranges(distinct)}" if len(distinct) == 1 else f"{noun}s {ranges(distinct)}"


def rank_list(ranks: Iterable[int]) -> str:
    return numbered("rank", ranks)


def signed(us: float) -> str:
    return f"+{duration(us)}" if us > 0 else duration(us)
