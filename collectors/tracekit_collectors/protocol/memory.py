"""How a rank describes the memory that its tensors hold."""

from __future__ import annotations

from typing import NamedTuple

# Who owns a block.
PARAMETERS = "parameters"
GATHERED = "gathered weights"  # whole copies of sharded parameters
GRADIENTS = "gradients"
OPTIMIZER_STATE = "optimizer state"  # with the master copies of mixed precision
COMMUNICATION = "communication"
ACTIVATIONS = "activations"
OTHER = "other"

NO_ADDRESS = 0  # of a block that only C++ holds, such as DDP's buckets


class Block(NamedTuple):
    """One storage. If no one tensor fills most of it, its shape is flat."""

    device: str  # `cpu`, or `gpu` and its number
    address: int
    size_bytes: int
    owner: str
    module: str
    shape: tuple[int, ...]
    dtype: str
