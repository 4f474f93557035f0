"""What a path's name and neighbours say about it: a cache, a log, or a part of a checkpoint."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from functools import lru_cache
from itertools import islice

LOG_SUFFIXES = (".log", ".out", ".err", ".csv", ".tsv", ".jsonl")
# These are text even when they are opened as bytes, as for a copy.
TEXT_SUFFIXES = (*LOG_SUFFIXES, ".txt", ".json", ".yaml", ".yml", ".toml", ".md", ".py", ".sh")
_WEIGHT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".distcp", ".npz", ".npy", ".pkl", ".tar")
_CHECKPOINT_NAME = re.compile(
    r"(ckpt|checkpoint|snapshot).*|.*(ckpt|checkpoint|snapshot)s?|(global_)?(step|epoch|iter)[-_=]?\d+"
    r"|latest|last|best|(.*_)?state|(model|weights)([-_]?\d+)?",
    re.IGNORECASE,
)
_MOST_NEIGHBOURS = 1000

# Libraries' own caches, which a trial fills as any launch does. People keep checkpoints elsewhere in
# ~/.cache, and beside these folders in HF_HOME and TORCH_HOME.
_IN_USER_CACHE = ("torch_extensions", "matplotlib", "fontconfig", "pip", "uv", "wandb", "flashinfer", "vllm")
_IN_HOME = (".triton", ".nv", ".cupy", ".deepspeed", ".config/matplotlib", ".config/wandb")
_IN_HF_HOME = ("hub", "datasets", "modules", "metrics", "evaluate", "assets", "xet")
_IN_TORCH_HOME = ("hub", "kernels")
_CACHE_VARIABLES = (
    "HF_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "HF_MODULES_CACHE",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TRITON_CACHE_DIR",
    "PYTHONPYCACHEPREFIX",
    "MPLCONFIGDIR",
    "NUMBA_CACHE_DIR",
)
_CACHE_NAME = re.compile(r"/(__pycache__|torchinductor_[^/]+)(/|$)")
_resolved = lru_cache(maxsize=None)(os.path.realpath)


def is_in_a_cache(path: str) -> bool:
    """The variables are read each time, since scripts set them too."""
    if _CACHE_NAME.search(path):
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
    caches += filter(None, map(variables.get, _CACHE_VARIABLES))
    return (path + os.sep).startswith(tuple(_resolved(cache) + os.sep for cache in caches))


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
