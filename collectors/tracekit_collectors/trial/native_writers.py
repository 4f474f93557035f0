"""The saves that no audit hook sees: native code opens the file, or the file is on another machine."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from tracekit_collectors.protocol.trial import FILE
from tracekit_collectors.trial.file_calls import file_at, unwatched
from tracekit_collectors.trial.file_guard import FileGuard
from tracekit_collectors.trial.overrides import override

# Each with the position and the name of the argument that is the path.
_WRITERS = (
    ("torch:_C.PyTorchFileWriter.__init__", 1, "file_name"),  # torch.save, torch.export, torch.package
    ("torch:_C.ScriptModule.save", 1, "filename"),
    ("torch:_C.ScriptFunction.save", 1, "filename"),
    ("safetensors:serialize_file", 1, "filename"),
    ("pyarrow.parquet:ParquetWriter.__init__", 1, "where"),
)
# These write unless their mode, which follows the path, is one for reading.
_OPENERS = (("h5py:File.__init__", 1, "name"),)
_REMOTE_FILES = ("open", "put", "put_file", "pipe_file", "rm", "mv")  # of fsspec's file systems
_UPLOADS = (
    "huggingface_hub.hf_api:HfApi.create_commit",
    "boto3.s3.transfer:S3Transfer.upload_file",
    "boto3.s3.inject:upload_fileobj",
    "google.cloud.storage.blob:Blob._do_upload",
)
_Check = Callable[..., None]  # It gets a call's args and kwargs.


def watch(guard: FileGuard) -> None:
    def before(target: str, check: _Check) -> None:
        def call(function: Any, args: Any, kwargs: Any) -> Any:
            unwatched(guard, check, args, kwargs)
            return function(*args, **kwargs)

        override(target, call)

    for target, index, name in _WRITERS:
        before(target, partial(_with_path, guard.writing, index, name))
    for target, index, name in _OPENERS:
        before(target, partial(_if_writing, partial(_with_path, guard.writing, index, name)))
    for method in _REMOTE_FILES:
        check: _Check = partial(_if_remote, guard)
        before(
            f"fsspec.spec:AbstractFileSystem.{method}",
            partial(_if_writing, check) if method == "open" else check,
        )
    for target in _UPLOADS:
        before(target, partial(_upload, guard, target.partition(".")[0]))
    # A job that is killed leaves its rendezvous file behind, and the next launch would trip over it.
    rendezvous = partial(guard.creating, kind=FILE)
    before("torch:distributed.FileStore.__init__", partial(_with_path, rendezvous, 1, "file_name"))


def _with_path(action: Callable[[str], None], index: int, name: str, args: Any, kwargs: Any) -> None:
    path = args[index] if len(args) > index else kwargs.get(name)
    if isinstance(path, (str, bytes, os.PathLike)):  # A file object was looked at when it was opened.
        action(file_at(path))


def _if_writing(check: _Check, args: Any, kwargs: Any) -> None:
    mode = args[2] if len(args) > 2 else kwargs.get("mode")
    if str(mode or "r").strip("rbt"):
        check(args, kwargs)


def _if_remote(guard: FileGuard, args: Any, kwargs: Any) -> None:
    protocol = args[0].protocol if isinstance(args[0].protocol, str) else args[0].protocol[0]
    if protocol not in ("file", "local", "memory"):
        guard.end("write to", f"{protocol} storage")


def _upload(guard: FileGuard, library: str, *_: Any) -> None:
    guard.end("upload with", library)
