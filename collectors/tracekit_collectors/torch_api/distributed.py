"""Which rank this is, which job it belongs to, and its process groups."""

from __future__ import annotations

import hashlib
import multiprocessing
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from tracekit_collectors.torch_api import torch_compat

# For each launcher: the variable that holds the rank, then those that may hold the world size.
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"),
    ("PMIX_RANK",),
)
_JOB_VARIABLES = ("MASTER_PORT", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "SLURM_STEP_ID")
_GLOO_WORKER = "pt_gloo_runloop"

_threads: dict[str, list[int]] = {}  # by group name: the threads that appeared while it was created
_mesh_names: dict[str, str] = {}  # by group name
_default_groups_ended = 0


def initialized() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def identity() -> dict[str, Any]:
    """Ranks of one job agree on `job_key`. It is a digest, since it comes from the environment."""
    if initialized():
        rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        rank, world_size = _from_environment()
    meeting_point = _shared_token() or [os.environ.get(name) for name in _JOB_VARIABLES]
    key = hashlib.sha256(repr((world_size, meeting_point)).encode()).hexdigest()[:16]
    return {"rank": rank, "world_size": world_size, "job_key": key}


def attempt() -> str:
    """Tells this job from earlier ones that used the same store: before a restart, or in this process."""
    return f"{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}-{_default_groups_ended}"


def rank_is_given() -> bool:
    """Whether a launcher has put it into the environment."""
    return any(os.environ.get(rank, "").isdecimal() for rank, *_ in _RANK_VARIABLES)


def rank_is_known() -> bool:
    """Of a process without a group. One that a script has started learns its rank from that script."""
    is_started_by_script = "LOCAL_RANK" in os.environ or multiprocessing.parent_process() is not None
    return rank_is_given() or not is_started_by_script


def _from_environment() -> tuple[int, int | None]:
    for rank, *sizes in _RANK_VARIABLES:
        if os.environ.get(rank, "").isdecimal():
            known = [int(os.environ[size]) for size in sizes if os.environ.get(size, "").isdecimal()]
            return int(os.environ[rank]), known[0] if known else None
    return 0, 1


def _shared_token() -> bytes | None:
    """A random word that the first rank leaves in the job's store, and the others find there."""
    if initialized():
        with suppress(AttributeError, RuntimeError, TypeError, ValueError):
            store = torch_compat.default_store()
            return bytes(store.compare_set("tracekit/job", "", os.urandom(8).hex()))
    return None


def _group_names() -> dict[Any, str]:
    return dict(torch_compat.group_names())


def _thread_ids() -> set[int]:
    with suppress(OSError):
        return {int(name) for name in os.listdir("/proc/self/task")}
    return set()


def _thread_name(thread: int) -> str:
    with suppress(OSError), open(f"/proc/self/task/{thread}/comm", errors="replace") as file:
        return file.read().strip()
    return ""


def creating_group(*_: Any) -> Callable[[bool], None]:
    """Gloo's events name no group, but each group starts worker threads of its own."""
    groups_before, threads_before = _group_names(), _thread_ids()

    def created(_returned: bool) -> None:
        new = [(group, name) for group, name in _group_names().items() if group not in groups_before]
        if len(new) == 1 and "gloo" in str(torch.distributed.get_backend_config(new[0][0])):
            _threads[new[0][1]] = sorted(_thread_ids() - threads_before)

    return created


def mesh_built(mesh: Any) -> None:
    groups = torch_compat.mesh_group_names(mesh)
    for group, dimension in zip(groups, getattr(mesh, "mesh_dim_names", None) or ()):  # noqa: B905
        _mesh_names.setdefault(group, f"mesh_{dimension}")


def forget_groups() -> None:
    """Names start over with the next default group."""
    global _default_groups_ended
    _default_groups_ended += 1
    _threads.clear()
    _mesh_names.clear()


def groups() -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for group, name in _group_names().items():
        with suppress(KeyError, RuntimeError, ValueError):
            found[name] = {"ranks": [int(rank) for rank in torch.distributed.get_process_group_ranks(group)]}
            description = _mesh_names.get(name) or getattr(group, "group_desc", "")
            if description and description != "undefined":
                found[name]["description"] = description
            if _threads.get(name):  # Older versions do not name their workers.
                workers = [thread for thread in _threads[name] if _thread_name(thread) == _GLOO_WORKER]
                found[name]["threads"] = workers or _threads[name]
    return found


def p2p_span_name(direction: str, group: Any, group_peer: Any) -> str | None:
    name = torch_compat.group_names().get(group)
    if name is None or not isinstance(group_peer, int) or not 0 <= group_peer < group.size():
        return None
    return (
        f"tracekit::p2p {direction} group={name} peer={torch.distributed.get_global_rank(group, group_peer)}"
    )
