"""A seeded job, with the changes that its arguments name."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn

changes = set(sys.argv[1:])
for change in changes:
    if change.startswith("order="):
        with open("order.txt", "a") as file:
            file.write(change[-1])
if "mock_gpu" in changes:
    from tracekit_collectors.torch_api.devices import GpuClock

    GpuClock.mark = lambda _: step
    GpuClock.elapsed_us = lambda _, start, end: (end - start) * 1e6
rank = 0
if changes & {"ddp", "fsdp"}:
    rank = int(not os.fork())
    dist.init_process_group("gloo", store=dist.FileStore("meeting", 2), rank=rank, world_size=2)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 4))
if "ddp" in changes:
    model = nn.parallel.DistributedDataParallel(model)
if "fsdp" in changes:
    from torch.distributed.fsdp import fully_shard

    fully_shard(model)
decay = 0.02 if "decay" in changes else 0.01
optimizer = torch.optim.AdamW(model.parameters(), 0.01, weight_decay=decay, fused="fused" in changes)
scaler = torch.amp.GradScaler("cpu", enabled="scaler" in changes)
data = torch.Generator().manual_seed(rank)
pieces = 4 if "accumulate" in changes else 1
for step in range(60):
    inputs = torch.randn(16, 8, generator=data)[: 8 if "batch" in changes else 16]
    if (
        ("late" in changes and step >= 6)
        or ("later" in changes and step >= 50)
        or ("rank1" in changes and rank)
    ):
        inputs = inputs * 1.1
    for piece in inputs.chunk(pieces):
        with torch.autocast("cpu", enabled="autocast" in changes):
            outputs = model(piece)
        loss = nn.functional.mse_loss(outputs.float(), piece[:, :4]) / pieces
        scaler.scale(loss).backward()
        loss.detach().zero_()
    if not ("last_update" in changes and step == 7):
        scaler.step(optimizer)
    else:
        optimizer.zero_grad()
        optimizer.step()
    scaler.update()
    optimizer.zero_grad()
