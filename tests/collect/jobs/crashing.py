"""Jobs in which rank 1 fails, and takes its peer with it. As a script, this is one rank under torchrun."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

SECRET = "hunter2"


class BadRows(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return {}[SECRET]  # bad_row


def bad_value():
    raise ValueError(f"cannot log in with {SECRET}")  # bad_value


def bad_row():
    list(torch.utils.data.DataLoader(BadRows(), num_workers=1))


def too_large():
    torch.empty(2**60, dtype=torch.uint8)  # too_large


def killed():
    time.sleep(0.3)  # for a heartbeat
    os.kill(os.getpid(), signal.SIGKILL)


def train(fault, fault_step):
    weight = torch.ones(4, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    try:
        for step in range(fault_step + 2):
            if step == fault_step and dist.get_rank() == 1:
                globals()[fault]()
            weight.sum().backward()
            dist.all_reduce(weight.grad)
            optimizer.step()
    finally:
        dist.destroy_process_group()


def spawned_rank(rank, fault, fault_step):
    dist.init_process_group("gloo", init_method=f"file://{Path.cwd()}/store", rank=rank, world_size=2)
    train(fault, fault_step)


def crashing_job(fault, fault_step):
    torch.multiprocessing.start_processes(spawned_rank, (fault, fault_step), nprocs=2, start_method="fork")


def failing_early(in_child):
    """Before any group or pass. Hydra and `spawn` both exit while they handle the exception."""
    if in_child:
        torch.multiprocessing.start_processes(lambda _: bad_value(), nprocs=1, start_method="fork")
    try:
        bad_value()
    except ValueError:
        sys.exit(1)


if __name__ == "__main__":
    sys.excepthook = lambda kind, *_: print(f"own hook: {kind.__name__}", flush=True)
    dist.init_process_group("gloo")
    train(sys.argv[1], fault_step=8)
