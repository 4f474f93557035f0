import os

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 600))

model = nn.Sequential(nn.Linear(64, 384), nn.ReLU(), nn.Linear(384, 384), nn.ReLU(), nn.Linear(384, 10))
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
held_out = torch.randn(5000, 64)


@torch.no_grad()
def accuracy():
    model.eval()
    hits = 0
    for row in held_out:  # cause
        hits += int(model(row[None]).argmax() == row[:10].argmax())  # cause
    model.train()
    return hits / len(held_out)


for step in range(STEPS):
    x = torch.randn(128, 64)
    loss = F.cross_entropy(model(x), x[:, :10].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
    if (step + 1) % 75 == 0:
        print(f"step {step} accuracy {accuracy():.3f}")  # cause
