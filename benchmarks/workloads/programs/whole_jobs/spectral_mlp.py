import os

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 600))

model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)


def regulariser():
    return torch.linalg.matrix_norm(model[2].weight, ord=2)  # cause


for step in range(STEPS):
    x = torch.randn(256, 64)
    loss = F.cross_entropy(model(x), x[:, :10].argmax(1))
    weight = max(0.0, step / STEPS - 0.5) * 0.02
    if weight > 0:
        loss = loss + weight * regulariser()  # cause
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.4f}")
