"""A stand-in for torchrun that imports torch once for all ranks: it takes RANKS SCRIPT ARGUMENTS."""

import os
import runpy
import sys

import torch._dynamo  # else each rank would import it, as it builds its optimizer
import torch.multiprocessing

from tests.support.processes import free_port


def run_rank(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _, ranks, *sys.argv = sys.argv
    os.environ.update(WORLD_SIZE=ranks, MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))
    torch.multiprocessing.start_processes(run_rank, nprocs=int(ranks), start_method="fork")
