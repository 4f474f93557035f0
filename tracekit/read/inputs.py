"""From what the user typed to files that can be opened: archives are unpacked, and pipes are saved."""

import hashlib
import os
import sys
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

from tracekit.errors import TracekitError
from tracekit.model.trace import TraceWarning
from tracekit.read.collected.staging_paths import has_staging, is_staging
from tracekit.read.discover import discover, is_candidate, is_stream, no_trace_in, other_files
from tracekit.read.files import TraceFile
from tracekit.read.formats import named_errors
from tracekit.read.unpack import CHUNK_BYTES

_STANDARD_INPUT = "standard input"


class Inputs:
    """`files` are what may be traces. Among them are the `unpublished` ones, from a staging folder.

    `scratch` gives a temporary folder, and is called at most once. `on_unpacked` is told the folder that
    stands for each archive, which may hold step logs or dumps even if it holds no trace.
    """

    def __init__(
        self,
        given: Sequence[str | os.PathLike[str]],
        scratch: Callable[[], Path],
        on_unpacked: Callable[[Path], None],
    ) -> None:
        self.files: list[TraceFile] = []
        self.unpublished: list[TraceFile] = []
        self.warnings: list[TraceWarning] = []
        self._on_unpacked = on_unpacked
        self._scratch = scratch
        self._scratch_folder: Path | None = None
        self._numbers = count()
        texts = [os.fspath(path) for path in given]
        self._paths = [text for text in texts if not is_stream(text)]
        for stream in dict.fromkeys(filter(is_stream, texts)):
            self._add(self._saved(stream))
        self._paths = [path for path in self._paths if self._gather_left_behind(path)]
        self.files += self.unpublished
        if self._paths or not texts:
            named = set(map(Path, self._paths))
            for path in discover(self._paths):
                self._add(TraceFile.at(path, named=path in named))

    def passed_over(self) -> list[str]:
        """A sentence for each of a few files in the given folders that are of a known, unreadable kind."""
        return [sentence for path in self._paths for sentence in other_files(path)]

    def _gather_left_behind(self, given: str) -> bool:
        """Finds what a collector has not published. False if the path holds no trace besides."""
        if not has_staging(given):
            return True
        from tracekit.read.collected.left_behind import left_behind  # Most runs have nothing left behind.

        folder = Path(os.path.expanduser(given))
        files, warnings = left_behind(folder, self._new_path)
        self.unpublished += files
        self.warnings += warnings
        try:
            return not files or (not is_staging(folder) and bool(discover([given])))
        except TracekitError:
            return False

    def _add(self, file: TraceFile) -> None:
        if file.identity or not is_candidate(file.path.name):
            from tracekit.read.archives import is_archive  # Most runs never need zipfile and tarfile.

            try:
                with named_errors(file.name):
                    packed = is_archive(file.path)
            except TracekitError:  # Reading it will say the same, and the other files can go on.
                packed = False
            if packed:
                self.files += self._members(file)
                return
        self.files.append(file)

    def _new_path(self) -> Path:
        self._scratch_folder = self._scratch_folder or self._scratch()
        return self._scratch_folder / str(next(self._numbers))

    def _saved(self, stream: str) -> TraceFile:
        name = _STANDARD_INPUT if stream in ("-", "/dev/stdin") else stream
        if name == _STANDARD_INPUT and (sys.stdin is None or sys.stdin.isatty()):
            raise TracekitError(f"`{stream}` stands for standard input. Pipe a trace or an archive into it.")
        path, digest = self._new_path(), hashlib.blake2b()
        with named_errors(name):
            source = sys.stdin.fileno() if name == _STANDARD_INPUT else stream
            with open(source, "rb", closefd=isinstance(source, str)) as pipe, path.open("wb") as copy:
                while chunk := pipe.read(CHUNK_BYTES):
                    digest.update(chunk)
                    copy.write(chunk)
        return TraceFile(name, path, named=True, identity=digest.hexdigest())

    def _members(self, archive: TraceFile) -> list[TraceFile]:
        from tracekit.read.archives import extract

        folder = self._new_path()
        with named_errors(archive.name):
            identity = archive.fingerprint()
            folder.mkdir()
            packed_bytes = extract(archive.path, folder)
        contents = [path for path in folder.iterdir() if path.name != "__MACOSX"]
        self._on_unpacked(contents[0] if len(contents) == 1 and contents[0].is_dir() else folder)

        def shown(text: str) -> str:
            return text.replace(str(folder), archive.name, 1)

        try:
            paths = list(filter(lambda path: is_candidate(path.name), discover([folder])))
        except TracekitError:
            paths = []
        if not paths:
            raise TracekitError(no_trace_in(str(folder)).replace(str(folder), archive.name))
        return [
            TraceFile(shown(str(path)), path, identity=identity, packed_bytes=packed_bytes[path])
            for path in paths
        ]
