"""Python source without its string literals and comments, which is where people write tokens and passwords.

Every line of source that tracekit shows, or takes a checksum of, comes from `indented_code`.

Python's `tokenize` will not do. Before 3.12 it takes the key in `f"{table["key"]}"` for code, and the job's
Python need not be ours.
"""

from __future__ import annotations

import hashlib
import re
import zlib

HIDDEN = "***"

_IN_CODE = re.compile(r"""\#.*|'''|\"\"\"|['"]""")
_IN_FIELD = re.compile(_IN_CODE.pattern + r"|[][(){}:]")
_FORMAT_PREFIX = re.compile(r"(?<!\w)(?:[ft]r?|r[ft])\Z", re.IGNORECASE)
_LONGEST_PREFIX = 2
_TEXT_ON_A_LINE = re.compile(r"[^\n]+")


def without_literals(source: str) -> list[str]:
    """The lines of `indented_code`, stripped."""
    return [line.strip() for line in indented_code(source)]


def indented_code(source: str) -> list[str]:
    """The lines of a whole file, since a string can span many. The fields of an f-string stay.

    There are none if a string does not end, because then nothing tells code from text.
    """
    scanner = _Scanner(source)
    try:
        scanner.code()
    except (ValueError, RecursionError):
        return []
    return [line.rstrip() for line in "".join(scanner.shown).split("\n")]


def line_checksum(line: str) -> int:
    return zlib.crc32(line.encode(errors="replace"))


def file_digest(lines: list[str]) -> str:
    """Of all lines of `without_literals`. Only someone who had the file's code can know it."""
    return hashlib.sha256("\n".join(lines).rstrip().encode(errors="replace")).hexdigest()[:32]


class _Scanner:
    """Each method starts inside its part of the source, and returns after that part's end."""

    def __init__(self, source: str) -> None:
        self.shown: list[str] = []
        self._source = source
        self._position = 0

    def code(self) -> None:
        while found := _IN_CODE.search(self._source, self._position):
            self._string_or_comment(found)
        self._show(len(self._source))

    def _string_or_comment(self, found: re.Match[str]) -> None:
        if found[0].startswith("#"):
            self._show(found.start())
            self._position = found.end()
            return
        prefix = _FORMAT_PREFIX.search(self._source, max(found.start() - _LONGEST_PREFIX, 0), found.start())
        self._show(found.end())
        self._string(found[0], prefix[0].lower() if prefix else "")

    def _string(self, quote: str, format_prefix: str) -> None:
        passed_over = r"\\."
        if format_prefix:  # A backslash does not escape a brace, except in a character's name.
            named_character = "" if "r" in format_prefix else r"\\N\{[^}]*\}|"
            passed_over = named_character + r"\\[^{}]|\{\{"
        field = r"|\{" if format_prefix else ""
        line_end = r"|\n" if len(quote) == 1 else ""
        pattern = re.compile(f"{passed_over}|({quote}{field}{line_end})", re.DOTALL)
        while True:
            found = self._next(pattern, self._position)
            while not found[1]:
                found = self._next(pattern, found.end())
            if found[1] == "\n":
                raise ValueError("a string does not end")
            self._hide(found.start())
            self._show(found.end())
            if found[1] == quote:
                return
            self._field()

    def _field(self) -> None:
        depth = 0
        while True:
            found = self._next(_IN_FIELD, self._position)
            if found[0][0] in "#'\"":
                self._string_or_comment(found)
                continue
            self._show(found.end())
            if depth == 0 and found[0] == "}":
                return
            if depth == 0 and found[0] == ":":
                self._format_spec()
                return
            depth += (found[0] in "([{") - (found[0] in ")]}")

    def _format_spec(self) -> None:
        while True:
            found = self._next(re.compile("[{}]"), self._position)
            self._hide(found.start())
            self._show(found.end())
            if found[0] == "}":
                return
            self._field()

    def _next(self, pattern: re.Pattern[str], start: int) -> re.Match[str]:
        if found := pattern.search(self._source, start):
            return found
        raise ValueError("a string does not end")

    def _show(self, end: int) -> None:
        self.shown.append(self._source[self._position : end])
        self._position = end

    def _hide(self, end: int) -> None:
        self.shown.append(_TEXT_ON_A_LINE.sub(HIDDEN, self._source[self._position : end]))
        self._position = end
