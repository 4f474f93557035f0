"""From what the user typed to the files that may be traces."""

import glob
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tracekit.errors import TracekitError
from tracekit.read.limits import Refused
from tracekit.read.other_files import Kind, kind_of

_COMPRESSION = r"(?:\.(?:gz|bz2|xz|zst))*\Z"
_TRACE_NAME = re.compile(r"\.(?:json|trace|sqlite3?|nsys-rep|qdrep)" + _COMPRESSION, re.IGNORECASE)
_NSIGHT_REPORT = re.compile(r"\.(?:nsys-rep|qdrep)\Z")
_ARCHIVE_NAME = re.compile(r"\.(?:zip|tar|tgz|tbz2|txz)" + _COMPRESSION, re.IGNORECASE)
_STREAM = re.compile(r"-|/dev/stdin|/(?:dev|proc/self)/fd/\d+")  # the last is what `<(command)` gives
_LIKELY_TRACE = re.compile(r"trace|rank|prof|nsys|\.json\.(?:gz|bz2|xz|zst)\Z", re.IGNORECASE)
_PART_OF_RUN = re.compile(r"(?:iteration|iter|step|window|rank|node|worker)[-_=]?\d+", re.IGNORECASE)
MANIFEST = "manifest.json"  # what `tracekit collect` writes beside its traces
EARLIER = "earlier"  # the folder to which it moves earlier runs
DATAFLOW_SUFFIX = ".dataflow"
_LIVE = "live"  # the folder in which it keeps step logs and dumps
_NEVER_TRACES = {"__MACOSX", "__pycache__", "node_modules", "site-packages"}
# The search for runs may start in a home folder, and must still end within a second or two.
_SEARCH_DEPTH = 4
_SEARCH_FOLDERS = 2000
_FILES_EXAMINED = 200  # in a folder without traces, to say what it holds instead
_FILES_NAMED = 3

Seen = set[tuple[int, int]]  # the device and inode of each folder that was listed
Wanted = Callable[[str], bool]  # says by a file's name whether to list it


def discover(paths: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """Files as they are named, and the trace files under folders and glob patterns; each once."""
    if not paths:
        raise TracekitError("No trace was named. Give a trace file, a folder or a glob pattern.")
    found: dict[tuple[str, str], Path] = {}
    real_folders: dict[Path, str] = {}
    for given in paths:
        for path in _expand(os.fspath(given)):
            if path.parent not in real_folders:
                real_folders[path.parent] = os.path.realpath(path.parent)
            found.setdefault((real_folders[path.parent], path.name), path)
    # A shell's `*` also names the dataflow beside each trace, which is read with that trace.
    found = {key: path for key, path in found.items() if path.suffix != DATAFLOW_SUFFIX} or found
    # An export stands for the report beside it, as `nsys profile --stats` leaves them.
    return [
        path
        for (folder, name), path in found.items()
        if not (_NSIGHT_REPORT.search(name) and (folder, _NSIGHT_REPORT.sub(".sqlite", name)) in found)
    ]


def files_at(given: str, wanted: Wanted) -> list[Path]:
    """The file that is named, or the wanted files under a folder or pattern."""
    text = _with_home(given)
    return [Path(text)] if os.path.isfile(text) else sorted(_under(text, wanted), key=natural_order)


def is_stream(given: str) -> bool:
    return bool(_STREAM.fullmatch(given))


def other_files(given: str) -> list[str]:
    """A sentence on each of a few files under a folder or pattern that are known to be unreadable."""
    from tracekit.read.unpack import Unpacker  # `collect` imports this module, and needs no decompressor

    sentences: dict[Kind, str] = {}
    for path in _other_paths(given):
        with suppress(OSError, Refused), path.open("rb") as stored:
            if kind := kind_of(path.name, Unpacker(stored).head):
                sentences.setdefault(kind, f"{path} is {kind.what}. {kind.remedy}")
    return list(sentences.values())[:_FILES_NAMED]


def no_trace_in(given: str) -> str:
    if sentences := other_files(given):
        return "\n".join([f"tracekit can read no file in {given}.", *sentences])
    names = [path.name for path in _other_paths(given)]
    only = f", only {', '.join(names[:_FILES_NAMED])}" if names else ""
    if len(names) > _FILES_NAMED:
        only += " and more"
    return (
        f"There is no trace in {given}{only}. Traces end in .json, .sqlite or .nsys-rep, and may be "
        "compressed; record some with `tracekit collect`."
    )


def _other_paths(given: str) -> list[Path]:
    def is_other(name: str) -> bool:
        return not is_candidate(name) and not name.startswith(".")

    text = _with_home(given)
    return [] if os.path.isfile(text) else list(islice(_under(text, is_other), _FILES_EXAMINED))


def find_runs(folder: str | os.PathLike[str]) -> list[Path]:
    """Folders at or under `folder` that look like runs, by names alone. The search is bounded."""
    runs: set[Path] = set()
    seen: Seen = set()
    waiting = deque([(Path(folder), Path(folder), 0)])
    while waiting and len(seen) < _SEARCH_FOLDERS:
        here, run, depth = waiting.popleft()
        try:
            files, folders = _listing(here, seen, is_candidate)
        except OSError:
            continue
        if any(_LIKELY_TRACE.search(name) for name in files):
            runs.add(run)
        for name in folders:
            if _PART_OF_RUN.fullmatch(name):
                if run not in runs and depth < 2 * _SEARCH_DEPTH:
                    waiting.appendleft((here / name, run, depth + 1))
            elif depth < _SEARCH_DEPTH:
                waiting.append((here / name, here / name, depth + 1))
    return sorted(runs, key=natural_order)


def natural_order(path: str | os.PathLike[str]) -> list[int | str]:
    """A sort key that puts `rank2` before `rank10`."""
    pieces = re.split(r"([0-9]+)", os.fspath(path))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _with_home(given: str) -> str:
    return given if os.path.lexists(given) else os.path.expanduser(given)


def _expand(given: str) -> list[Path]:
    text = _with_home(given)
    is_folder = os.path.isdir(text)
    if os.path.lexists(text) and not is_folder:
        if os.path.exists(text) and not os.path.isfile(text):
            raise TracekitError(
                f"{given} is a pipe or a device. Give `-`, and redirect it to standard input."
            )
        return [Path(text)]
    if not is_folder and not any(sign in text for sign in "*?["):
        raise TracekitError(f"{given} does not exist. Give a trace file, a folder or a glob pattern.")
    files = list(_under(text, is_candidate))
    if not files:
        archives = list(_under(text, _is_archive_name))
        # Many archives in a folder may be a data set, which must not be unpacked unasked.
        files = archives if len(archives) == 1 or not is_folder else []
    if not files:
        raise TracekitError(no_trace_in(given))
    return sorted(files, key=natural_order)


def _under(folder_or_pattern: str, wanted: Wanted) -> Iterator[Path]:
    seen: Seen = set()
    if os.path.isdir(folder_or_pattern):
        yield from _walk(Path(folder_or_pattern), seen, wanted)
        return
    for path in map(Path, _glob(folder_or_pattern)):
        if path.name in (EARLIER, _LIVE) and os.path.exists(path.with_name(MANIFEST)):
            continue
        if os.path.isdir(path):
            yield from _walk(path, seen, wanted)
        elif wanted(path.name) and os.path.isfile(path):
            yield path


def _glob(pattern: str) -> list[str]:
    """As `glob`, whose own `**` would follow symlink loops."""
    head, stars, tail = pattern.partition("**" + os.sep)
    if not stars or (head and not head.endswith(os.sep)):
        return sorted(glob.glob(pattern))
    seen: Seen = set()
    roots = sorted(glob.glob(head)) if head else ["."]
    folders = [folder for root in roots for folder, _ in _folders(Path(root), seen, is_candidate)]
    return [match for folder in folders for match in _glob(os.path.join(glob.escape(str(folder)), tail))]


def _walk(root: Path, seen: Seen, wanted: Wanted) -> Iterator[Path]:
    return (folder / name for folder, files in _folders(root, seen, wanted) for name in files)


def _folders(root: Path, seen: Seen, wanted: Wanted) -> Iterator[tuple[Path, list[str]]]:
    waiting = deque([root])
    while waiting:
        folder = waiting.popleft()
        try:
            files, folders = _listing(folder, seen, wanted)
        except OSError as error:
            if folder == root:
                raise TracekitError(f"Cannot list {root}: {error.strerror}. Check its permissions.") from None
            continue
        yield folder, files
        waiting.extend(folder / name for name in folders)


def _listing(folder: Path, seen: Seen, wanted: Wanted) -> tuple[list[str], list[str]]:
    """The names of wanted files and of folders worth entering; nothing for a folder seen before."""
    status = folder.stat()
    if (status.st_dev, status.st_ino) in seen:
        return [], []
    seen.add((status.st_dev, status.st_ino))
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: (entry.is_symlink(), entry.name))
    skipped = _NEVER_TRACES | (
        {EARLIER, _LIVE} if any(entry.name == MANIFEST for entry in entries) else set()
    )
    files, folders = [], []
    for entry in entries:
        linked = entry.is_symlink()
        if os.path.isdir(entry) if linked else entry.is_dir():
            if not entry.name.startswith(".") and entry.name not in skipped:
                folders.append(entry.name)
        elif wanted(entry.name) and (os.path.isfile(entry) or not os.path.exists(entry)):
            files.append(entry.name)  # a broken link too, so that its loss is reported
    return files, folders


def is_candidate(name: str) -> bool:
    temporary = name.startswith((".", "~")) or ".tmp." in name
    return bool(_TRACE_NAME.search(name)) and not temporary and name != MANIFEST


def _is_archive_name(name: str) -> bool:
    return bool(_ARCHIVE_NAME.search(name)) and not name.startswith(".")
