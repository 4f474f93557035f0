"""Finds the files that a trace names."""

import tokenize
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from tracekit.loaded import Loaded, has_traces, job_of, watched_of
from tracekit.model.samples import sampled_files
from tracekit_collectors.protocol.source_code import file_digest, indented_code

_LARGEST_FILE_BYTES = 2**23  # no program has a source file this large


def sources_named(run: Loaded, file: str) -> Iterator[str]:
    """Their text, which the caller must check against the trace before it shows any.

    A path is relative to the job's folder, which is usually the current one or lies above what was collected.
    """
    place = job_of(run).files[0].summary.info.path if has_traces(run) else watched_of(run).place
    folders = (Path(), *Path(place or "").absolute().parents) if file.endswith(".py") else ()
    for path in dict.fromkeys(folder / file for folder in folders):
        with suppress(OSError, ValueError, SyntaxError):
            if path.is_file() and path.stat().st_size < _LARGEST_FILE_BYTES:
                with tokenize.open(path) as source:
                    text = source.read()
                yield text


def whole_file(run: Loaded, file: str) -> list[str]:
    """The file's lines without their literals, if the trace has its digest. Else there are none."""
    for source in sources_named(run, file) if has_traces(run) else ():
        code, digest = _code_and_digest(source)
        if any(sampled_files(one.summary.info).get(file) == digest for one in job_of(run).files):
            return code
    return []


@lru_cache(maxsize=8)
def _code_and_digest(source: str) -> tuple[list[str], str]:
    code = indented_code(source)
    return code, file_digest([line.strip() for line in code])
