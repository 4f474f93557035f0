"""The saves that no audit hook sees: native code opens the file, or the file is on another machine."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from tracekit_collectors.protocol.trial import FILE
from tracekit_collectors.trial import uploads
from tracekit_collectors.trial.file_calls import file_at
from tracekit_collectors.trial.file_guard import FileGuard
from tracekit_collectors.trial.overrides import before, is_for_writing

# Each with the position and the name of the argument that is the path.
_WRITERS = (
    ("torch:_C.PyTorchFileWriter.__init__", 1, "file_name"),  # torch.save, torch.export, torch.package
    ("torch:_C.ScriptModule.save", 1, "filename"),
    ("torch:_C.ScriptFunction.save", 1, "filename"),
    ("safetensors:serialize_file", 1, "filename"),
    ("pyarrow.parquet:ParquetWriter.__init__", 1, "where"),
    ("pyarrow.dataset:write_dataset", 1, "base_dir"),
    ("pyarrow.feather:write_feather", 1, "dest"),
    # pandas 3 has pyarrow open the file, by a class that cannot be wrapped.
    ("pandas:DataFrame.to_parquet", 1, "path"),
    ("pandas:DataFrame.to_feather", 1, "path"),
)
# These write unless their mode, which follows the path, is one for reading.
_OPENERS = (("h5py:File.__init__", 1, "name"),)


def watch(guard: FileGuard) -> None:
    for target, index, name in _WRITERS:
        before(guard, target, partial(_with_path, guard, guard.writing, index, name))
    for target, index, name in _OPENERS:
        writing = partial(_with_path, guard, guard.writing, index, name)
        before(guard, target, partial(_if_writing, writing))
    # A job that is killed leaves its rendezvous file behind, and the next launch would trip over it.
    rendezvous = partial(_with_path, guard, partial(guard.creating, kind=FILE), 1, "file_name")
    before(guard, "torch:distributed.FileStore.__init__", rendezvous)
    uploads.watch(guard)


def _with_path(
    guard: FileGuard, action: Callable[[str], None], index: int, name: str, args: Any, kwargs: Any
) -> None:
    path = args[index] if len(args) > index else kwargs.get(name)
    if isinstance(path, str) and "://" in path:  # pyarrow has its own clients for S3 and the like.
        guard.end("write to", f"{path.partition('://')[0]} storage")
    if isinstance(path, (str, bytes, os.PathLike)):  # A file object was looked at when it was opened.
        action(file_at(path))


def _if_writing(check: Callable[[Any, Any], None], args: Any, kwargs: Any) -> None:
    if is_for_writing(args[2] if len(args) > 2 else kwargs.get("mode")):
        check(args, kwargs)
