"""Parsed traces and what is derived from them, kept between runs."""

import hashlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import platformdirs

from tracekit.errors import TracekitError
from tracekit.execution.cache import parquet, pickled
from tracekit.execution.cache.store import Open, Store
from tracekit.model.trace import PROFILER, Trace
from tracekit.read.files import TraceFile
from tracekit.read.formats import read_traces

Value = TypeVar("Value")

_DEFAULT_GB = 8.0  # holds the columns of about 100 GB of text
_FEWEST_EVENTS = 20_000  # Fewer are parsed in 10 ms, which is less than importing Parquet takes.
_QUICK_S_PER_EVENT = 1.5e-6  # The C reader needs a quarter of this, gzipped or not, and storing a thirtieth.
_PACKAGE = Path(__file__).parents[2]
_ALL_CODE = r".*\.(?:py|toml|so|pyd)"  # patterns for paths below the package
_READER_CODE = r"(?:read/.*|execution/cache/.*|model/(?:trace|rank_lists|.*/other_tools))\.py|_native.*"


class Cache:
    """Never the cause of a failure: whatever cannot be stored or loaded is built again."""

    def __init__(self, enabled: bool = True) -> None:
        self.enabled = enabled
        self._store = Store(_folder() / "entries", _limit_bytes() if enabled else 0)

    def traces(self, file: TraceFile, *, is_first_pass: bool = False) -> list[Trace]:
        """Most runs need no second pass. So the first one stores only what was very slow to read."""
        began = time.monotonic()

        def read() -> list[Trace]:
            return read_traces(file, self.scratch)

        def worth_keeping(traces: list[Trace]) -> bool:
            events = sum(len(trace.host) + len(trace.frames) + len(trace.device) for trace in traces)
            is_plain = len(traces) == 1 and traces[0].info.tool == PROFILER
            was_quick = time.monotonic() - began < _QUICK_S_PER_EVENT * events
            return not is_plain or (events >= _FEWEST_EVENTS and not (is_first_pass and was_quick))

        if not self.enabled:
            return read()
        return self._fetch([file], _code(_READER_CODE), read, parquet.load, parquet.save, worth_keeping)

    def derived(self, files: Sequence[TraceFile], key: str, build: Callable[[], Value]) -> Value:
        """`build()`, which must depend only on the files, `key` and tracekit's code."""
        if not self.enabled:
            return build()
        return self._fetch(files, _derivation(key), build, pickled.load, pickled.save, lambda _: True)

    def holds(self, files: Sequence[TraceFile], key: str) -> bool:
        """Whether `derived` would likely find its value."""
        entry = _key(files, _derivation(key)) if self.enabled else None
        return entry is not None and self._store.has(entry)

    def scratch(self) -> "TemporaryDirectory[str]":
        """A temporary folder inside the cache, enabled or not: nothing is ever unpacked anywhere else."""
        if self._store.is_usable():
            with suppress(OSError):
                return self._store.scratch()
        raise TracekitError(
            f"This input has to be unpacked into the cache, but {_folder()} is read-only or not private. "
            "Point TRACEKIT_CACHE_DIR at a folder of your own."
        )

    def _fetch(
        self,
        files: Sequence[TraceFile],
        recipe: object,
        build: Callable[[], Value],
        load: Callable[[Open], Value],
        save: Callable[[Value, Open], None],
        worth_keeping: Callable[[Value], bool],
    ) -> Value:
        key = _key(files, recipe)
        if key is None or not self._store.is_usable():
            return build()
        if (stored := self._store.get(key, load)) is not None:
            return stored
        value = build()
        if worth_keeping(value) and _key(files, recipe) == key:  # else a file was still being written
            self._store.put(key, lambda create: save(value, create))
        return value


def _derivation(key: str) -> object:
    return key, _code(_ALL_CODE), _libraries()


def _folder() -> Path:
    given = os.environ.get("TRACEKIT_CACHE_DIR") or platformdirs.user_cache_dir("tracekit")
    return Path(os.path.expanduser(given)).absolute()


def _limit_bytes() -> int:
    given = os.environ.get("TRACEKIT_CACHE_GB") or _DEFAULT_GB
    try:
        return int(float(given) * 1e9)
    except (ValueError, OverflowError):
        raise TracekitError(f"TRACEKIT_CACHE_GB is `{given}`. Set it to a number, such as 8.") from None


def _key(files: Sequence[TraceFile], recipe: object) -> str | None:
    """None if a file cannot be opened. A file's name is part of the key, since results hold it."""
    digest = hashlib.blake2b(ascii(recipe).encode(), digest_size=20)
    try:
        for file in files:
            digest.update(ascii((file.name, file.fingerprint())).encode())
    except OSError:
        return None
    return digest.hexdigest()


@cache
def _code(pattern: str) -> str:
    """Changes with any edit or installation of the files below the package that match the pattern."""
    matches = re.compile(pattern).fullmatch
    versions = [version for version in _file_versions(os.fspath(_PACKAGE)) if matches(version[0])]
    return hashlib.blake2b(ascii(sorted(versions)).encode(), digest_size=20).hexdigest()


def _file_versions(folder: str, below: str = "") -> Iterator[tuple[str, int, int]]:
    """Each file's path, size and time of change. Every command pays for it, hence no pathlib."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield below + entry.name, entry.stat().st_size, entry.stat().st_ctime_ns
            elif entry.name != "__pycache__":
                yield from _file_versions(entry.path, f"{below}{entry.name}/")


@cache
def _libraries() -> list[object]:
    """Changes with any installation of numpy or pandas, without the cost of importing them."""
    origins = [spec.origin for spec in map(find_spec, ("numpy", "pandas")) if spec and spec.origin]
    return [sys.version, *((origin, os.stat(origin).st_ctime_ns) for origin in origins)]
