"""What the jobs share: forked ranks with torchrun's variables, a tiny model, and a record of the training."""

import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.profiler import record_function

UPDATES = 9  # enough for the window, and for the two inspected steps after it
EVALUATES_AFTER, SAVES_AFTER = 4, 5  # updates
WIDTH = 64


def on_ranks(work, size=2):
    mp.start_processes(_rank, (size, work), size, start_method="fork")


def _rank(rank, size, work):
    variables = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}  # The ranks meet through a file instead.
    os.environ.update({name: str(value) for name, value in variables.items()})
    dist.init_process_group("gloo", init_method=Path("store").absolute().as_uri(), rank=rank, world_size=size)
    torch.manual_seed(0)
    work()
    dist.barrier()


def layers():
    return [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(4)]


def samples(count=512):
    return torch.randn(count, WIDTH, generator=torch.Generator().manual_seed(1))


class Record:
    def __init__(self):
        self.losses = []
        self.samples = 0

    def microbatch(self, updates_so_far, size):
        """Marks the trace with the framework's own count of updates."""
        self.samples += size
        with record_function(f"iteration {updates_so_far}"):
            pass

    def loss(self, loss):
        self.losses.append(loss.item().hex())
        return loss

    def report(self, updates, **more):
        """`samples_per_update` is this rank's share of the global batch."""
        fields = {"losses": self.losses, "updates": updates, "samples_per_update": self.samples / updates}
        Path(f"rank{os.environ['RANK']}.json").write_text(json.dumps(fields | more))
