"""Finds the files that a trace names. The caller must check them against the trace before it shows any."""

import tokenize
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tracekit.loaded import Loaded, job_of

_LARGEST_FILE_BYTES = 2**23  # no program has a source file this large


def sources_named(run: Loaded, file: str) -> Iterator[str]:
    """A path is relative to the job's folder, which is usually the current one or lies above the traces."""
    trace = Path(job_of(run).files[0].summary.info.path).absolute()
    folders = (Path(), *trace.parents) if file.endswith(".py") else ()
    for path in dict.fromkeys(folder / file for folder in folders):
        with suppress(OSError, ValueError, SyntaxError):
            if path.is_file() and path.stat().st_size < _LARGEST_FILE_BYTES:
                with tokenize.open(path) as source:
                    text = source.read()
                yield text
