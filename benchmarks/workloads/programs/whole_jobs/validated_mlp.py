import os

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 2000))

model = nn.Sequential(nn.Linear(64, 288), nn.ReLU(), nn.Linear(288, 288), nn.ReLU(), nn.Linear(288, 10))
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
held_out = torch.randn(512, 64)

for step in range(STEPS):
    x = torch.randn(128, 64)
    loss = F.cross_entropy(model(x), x[:, :10].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
    if (step + 1) % 200 == 0:
        model.eval()
        with torch.no_grad():
            accuracy = (model(held_out).argmax(1) == held_out[:, :10].argmax(1)).float().mean().item()
        model.train()
        print(f"step {step} accuracy {accuracy:.3f}")
