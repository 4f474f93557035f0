import csv
import os
import tempfile

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 800))

model = nn.Sequential(nn.Linear(64, 384), nn.ReLU(), nn.Linear(384, 384), nn.ReLU(), nn.Linear(384, 10))
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
workdir = tempfile.TemporaryDirectory()
history = []


def record(**row):
    history.append(row)
    with open(os.path.join(workdir.name, "metrics.csv"), "w", newline="") as out:  # cause
        writer = csv.DictWriter(out, fieldnames=list(row))
        writer.writeheader()
        writer.writerows(history)  # cause


for step in range(STEPS):
    x = torch.randn(96, 64)
    loss = F.cross_entropy(model(x), x[:, :10].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
    norms = {name: p.grad.norm().item() for name, p in model.named_parameters()}
    record(step=step, loss=loss.item(), **norms)  # cause
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.4f}")
workdir.cleanup()
