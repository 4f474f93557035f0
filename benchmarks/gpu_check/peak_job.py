"""The job whose peak is checked. It knows nothing of tracekit.

    python peak_job.py RESULT_FILE BATCH [recompute]

It writes the allocator's own peak over its last steps, and the kernels that a profiler of its own then sees.
"""

import json
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

CUDA = torch.cuda.is_available()
WIDTH = 1024 if CUDA else 64
LAYERS = 6
STEPS, FIRST_MEASURED = 12, 10  # The inspected steps are 6 and 7.


class Model(nn.Module):
    def __init__(self, recompute):
        super().__init__()
        self.recompute = recompute
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
            for _ in range(LAYERS)
        )

    def forward(self, x):
        for layer in self.layers:
            x = x + (checkpoint(layer, x, use_reentrant=False) if self.recompute else layer(x))
        return x.square().mean()


def main(result_path, batch, *options):
    device = "cuda" if CUDA else "cpu"
    torch.set_num_threads(1)
    model = Model("recompute" in options).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(STEPS):
        if CUDA and step == FIRST_MEASURED:
            torch.cuda.reset_peak_memory_stats()
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=CUDA):
            loss = model(torch.randn(int(batch), WIDTH, device=device))
        loss.backward()
        optimizer.step()
    result = {"parameter_bytes": sum(one.nbytes for one in model.parameters())}
    if CUDA:
        result["peak_bytes"] = torch.cuda.max_memory_allocated()
        result["capacity_bytes"] = torch.cuda.get_device_properties().total_memory
        with torch.profiler.profile() as profiler:
            torch.ones(8, device=device).sum().item()
        result["later_kernels"] = sum(one.device_type.name == "CUDA" for one in profiler.events())
    Path(result_path).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
