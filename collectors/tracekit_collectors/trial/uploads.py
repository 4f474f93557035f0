"""Ends a trial before it changes what is stored on another machine. Reading from there is left alone."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from tracekit_collectors.trial.file_calls import unwatched
from tracekit_collectors.trial.file_guard import FileGuard
from tracekit_collectors.trial.overrides import before, is_for_writing, override

_UPLOADS = (
    # These two send from other threads, in which the user's line is no longer known.
    "boto3.s3.transfer:S3Transfer.upload_file",
    "boto3.s3.inject:upload_fileobj",
    "google.cloud.storage.blob:Blob._do_upload",
    "mlflow.tracking._model_registry.client:ModelRegistryClient.create_registered_model",
    "mlflow.tracking._model_registry.client:ModelRegistryClient.create_model_version",
)
_AWS_CALLS = ("botocore.client:BaseClient._make_api_call", "aiobotocore.client:AioBaseClient._make_api_call")
_S3_READS = ("Get", "Head", "List", "Select", "CreateSession")  # how their names begin

_LOCAL_PROTOCOLS = ("file", "local", "memory")
_FSSPEC_WRITES = ("put", "put_file", "pipe", "pipe_file", "copy", "cp_file", "mv", "touch", "rm", "rm_file")

_HUB_STORAGE = re.compile(r"/api/(models|datasets|spaces|buckets|repos)/")
# The first only reads. The second is like making a folder, and a Trainer does it before its first step.
_HARMLESS_ON_THE_HUB = re.compile(r"/paths-info\b|/api/repos/create$")

_GUARDED = "_tracekit_guarded"  # an attribute of the objects whose own methods have been wrapped


def watch(guard: FileGuard) -> None:
    for target in _UPLOADS:
        before(guard, target, partial(_upload, guard, target.partition(".")[0]))
    for target in _AWS_CALLS:
        before(guard, target, partial(_aws_call, guard))
    # Not the class's methods: an asynchronous file system, such as S3's, gives each instance its own.
    override("fsspec.spec:_Cached.__call__", partial(_file_system, guard))
    # Not HfApi's methods: there are dozens, and `huggingface_hub.upload_file` and the like are bound early.
    override("huggingface_hub.utils._http:get_session", partial(_hub_session, guard))


def _upload(guard: FileGuard, library: str, *_: Any) -> None:
    guard.end("upload with", library)


def _aws_call(guard: FileGuard, args: Any, kwargs: Any) -> None:
    operation = args[1] if len(args) > 1 else kwargs["operation_name"]
    if args[0].meta.service_model.service_name == "s3" and not operation.startswith(_S3_READS):
        guard.end("write to", "s3 storage")


def _file_system(guard: FileGuard, make: Any, args: Any, kwargs: Any) -> Any:
    system = make(*args, **kwargs)
    protocol = system.protocol if isinstance(system.protocol, str) else system.protocol[0]

    def write(*_: Any, **__: Any) -> None:
        guard.end("write to", f"{protocol} storage")

    def open_file(path: Any = None, mode: str = "rb", *_: Any, **__: Any) -> None:
        if is_for_writing(mode):
            write()

    if protocol not in _LOCAL_PROTOCOLS:
        _check_first(guard, system, {"open": open_file, **dict.fromkeys(_FSSPEC_WRITES, write)})
    return system


def _hub_session(guard: FileGuard, get: Any, args: Any, kwargs: Any) -> Any:
    """The session is one of httpx or of requests, which both have `send`."""

    def send(request: Any, *_: Any, **__: Any) -> None:
        url = str(request.url)
        is_change = request.method not in ("GET", "HEAD") and not _HARMLESS_ON_THE_HUB.search(url)
        if is_change and _HUB_STORAGE.search(url):
            guard.end("write to", "the Hugging Face Hub")

    session = get(*args, **kwargs)
    _check_first(guard, session, {"send": send})
    return session


def _check_first(guard: FileGuard, instance: Any, checks: dict[str, Any]) -> None:
    """Each check gets the arguments of the method of its name."""

    def call(check: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        unwatched(guard, partial(check, *args, **kwargs))
        return method(*args, **kwargs)

    if _GUARDED not in vars(instance):
        for name, check in checks.items():
            setattr(instance, name, partial(call, check, getattr(instance, name)))
        setattr(instance, _GUARDED, True)
