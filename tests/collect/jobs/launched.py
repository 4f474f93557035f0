"""An ordinary script for real launchers: `launched.py torchrun|restart|spawn|alone|cuda STEPS`."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def train(steps, device="cpu", fails_at=None):
    """No optimizer, since building one imports the compiler, which takes seconds."""
    model = torch.nn.Linear(8, 8).to(device)
    for number in range(steps):
        if number == fails_at:
            raise ValueError("the script's own")
        with torch.profiler.record_function(f"iteration {number}"):
            loss = model(torch.ones(4, 8, device=device)).sum()
        if dist.is_initialized():
            dist.all_reduce(loss.detach())
        loss.item()
        loss.backward()


def spawned(rank, folder, steps):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    train(steps)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    mode, steps = sys.argv[1], int(sys.argv[2])
    if mode == "spawn":
        with tempfile.TemporaryDirectory() as folder:
            mp.spawn(spawned, (folder, steps), nprocs=2)
    elif mode == "torchrun":
        dist.init_process_group("gloo")
        train(steps)
        dist.barrier()
        dist.destroy_process_group()
    elif mode == "restart":
        train(steps, fails_at=5 if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" else None)
    else:
        train(steps, "cuda" if mode == "cuda" else "cpu")
