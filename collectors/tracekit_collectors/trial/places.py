"""What a path's name and neighbours say about it: a cache, a log, or a part of a checkpoint."""

from __future__ import annotations

import os
import re
import sys
import traceback
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from tracekit_collectors.protocol.trial import is_within

LOG_SUFFIXES = (".log", ".out", ".err", ".csv", ".tsv", ".jsonl")
# These are text even when they are opened as bytes, as for a copy.
TEXT_SUFFIXES = (*LOG_SUFFIXES, ".txt", ".json", ".yaml", ".yml", ".toml", ".md", ".py", ".sh", ".lock")
_WEIGHT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".distcp", ".npz", ".npy", ".pkl", ".tar")
_CHECKPOINT_NAME = re.compile(
    r"(ckpt|checkpoint|snapshot).*|.*(ckpt|checkpoint|snapshot)s?|(global_)?(step|epoch|iter)[-_=]?\d+"
    r"|latest|last|best|(.*_)?state|(model|weights)([-_]?\d+)?",
    re.IGNORECASE,
)
_MOST_NEIGHBOURS = 1000
_MOST_LOCK_BYTES = 128

# Libraries' own caches, which a trial fills as any launch does. People keep checkpoints elsewhere in
# ~/.cache, and beside these folders in HF_HOME and TORCH_HOME.
_IN_USER_CACHE = ("torch_extensions", "matplotlib", "fontconfig", "pip", "uv", "wandb", "flashinfer", "vllm")
_IN_HOME = (".triton", ".nv", ".cupy", ".deepspeed", ".config/matplotlib", ".config/wandb")
_IN_HF_HOME = ("hub", "datasets", "modules", "metrics", "evaluate", "assets", "xet")
_IN_TORCH_HOME = ("hub", "kernels")
# People point these at a whole scratch folder, checkpoints and all. So only the modules that are listed with
# a variable may change what is in its folder.
_CACHE_VARIABLES = {
    "HF_HUB_CACHE": ("huggingface_hub", "transformers.utils.hub", "datasets"),
    "HF_DATASETS_CACHE": ("datasets",),
    "HF_MODULES_CACHE": ("transformers.dynamic_module_utils", "diffusers.utils", "datasets", "evaluate"),
    "TORCHINDUCTOR_CACHE_DIR": ("torch._inductor", "torch._dynamo", "torch._functorch", "triton"),
    "TORCH_EXTENSIONS_DIR": ("torch.utils.cpp_extension", "deepspeed.ops"),
    "TRITON_CACHE_DIR": ("triton", "torch._inductor", "deepspeed.ops"),
    "PYTHONPYCACHEPREFIX": ("importlib._bootstrap_external", "_frozen_importlib_external"),
    "MPLCONFIGDIR": ("matplotlib.font_manager", "matplotlib.texmanager"),
    "NUMBA_CACHE_DIR": ("numba",),
}
_resolved = lru_cache(maxsize=None)(os.path.realpath)


def is_in_a_cache(path: str) -> bool:
    """The variables are read each time, since scripts set them too."""
    if "__pycache__" in path.split(os.sep):
        return True
    home, variables = os.path.expanduser("~"), os.environ
    user_cache = variables.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    groups = (
        (home, _IN_HOME),
        (user_cache, _IN_USER_CACHE),
        (variables.get("HF_HOME") or os.path.join(user_cache, "huggingface"), _IN_HF_HOME),
        (variables.get("TORCH_HOME") or os.path.join(user_cache, "torch"), _IN_TORCH_HOME),
    )
    caches = [os.path.join(parent, name) for parent, names in groups for name in names]
    if any(is_within(path, _resolved(cache)) for cache in caches):
        return True
    if path.startswith(tuple(os.path.join(folder, "torchinductor_") for folder in temporary_folders())):
        return True
    return any(
        variables.get(name) and is_within(path, _resolved(variables[name])) and _is_called_by(modules)
        for name, modules in _CACHE_VARIABLES.items()
    )


def _is_called_by(modules: tuple[str, ...]) -> bool:
    """Or by one of their submodules."""
    prefixes = tuple(f"{module}." for module in modules)
    callers = traceback.walk_stack(sys._getframe())
    return any(f"{frame.f_globals.get('__name__')}.".startswith(prefixes) for frame, _ in callers)


def is_lock(path: str) -> bool:
    """It holds at most its owner's name, unlike a package manager's `uv.lock`."""
    try:
        return path.endswith(".lock") and os.path.getsize(path) <= _MOST_LOCK_BYTES
    except OSError:  # It is yet to be made, or a peer has just removed it.
        return True


def temporary_folders() -> set[str]:
    """Where `tempfile` and `multiprocessing` may put their files."""
    chosen = filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP")))
    return {os.path.realpath(folder) for folder in (*chosen, "/tmp", "/var/tmp", "/dev/shm")}


def is_checkpoint_name(name: str) -> bool:
    stem = "" if name.endswith(".py") else name.partition(".")[0]
    return name.endswith(_WEIGHT_SUFFIXES) or _CHECKPOINT_NAME.fullmatch(stem) is not None


def is_beside_checkpoints(path: str, home: str) -> bool:
    """The folder from which the job was started is the project's, whatever it holds."""
    own_part = os.path.relpath(path, os.path.commonpath([path, home]))
    if any(map(is_checkpoint_name, own_part.split(os.sep))):
        return True
    folder = os.path.dirname(path)
    if folder == home or folder in temporary_folders():
        return False
    with suppress(OSError), os.scandir(folder) as entries:
        return any(is_checkpoint_name(entry.name) for entry in islice(entries, _MOST_NEIGHBOURS))
    return False
