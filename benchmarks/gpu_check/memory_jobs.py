"""The jobs of the check that run out of memory, or seem about to. They know nothing of tracekit.

    python memory_jobs.py JOB

Each may take 1 GiB more than it has at its start: of the GPU, or without one by a `ulimit`.
"""

import resource
import sys
import time
from pathlib import Path

import torch

CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"
MIB = 2**20
ROOM_BYTES, LEAKED_BYTES, ASKED_BYTES = 1024 * MIB, 8 * MIB, 2048 * MIB


def block(count):
    return torch.ones(count, dtype=torch.uint8, device=DEVICE)  # cause: overrun


def train(steps, after_step=lambda: None):
    model = torch.nn.Linear(64, 64).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    set_limit()
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.ones(8, 64, device=DEVICE)).square().mean().backward()
        optimizer.step()
        after_step()
        time.sleep(0.02)


def set_limit():
    if CUDA:
        torch.cuda.set_per_process_memory_fraction(ROOM_BYTES / torch.cuda.mem_get_info()[1])
    else:
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(
            resource.RLIMIT_AS, (mapped + ROOM_BYTES, resource.getrlimit(resource.RLIMIT_AS)[1])
        )


def leak():
    outputs = []
    train(1000, lambda: outputs.append(block(LEAKED_BYTES)))  # cause: leak


def overrun():
    set_limit()
    block(ASKED_BYTES)


def finder():
    try:
        overrun()
    except RuntimeError:
        print("too large")
    train(40)


def fragmented():
    """Nearly all of the GPU is in segments of 256 MiB, of each of which an eighth stays in use."""
    large, small = [], []
    for _ in range(torch.cuda.mem_get_info()[0] // (256 * MIB) - 2):
        block(256 * MIB)
        large.append(block(224 * MIB))
        small.append(block(32 * MIB))
    large.clear()
    block(ASKED_BYTES)


if __name__ == "__main__":
    torch.set_num_threads(1)
    globals()[sys.argv[1]]()
