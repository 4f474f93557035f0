import os

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 30))
FIXED = os.environ.get("FIXED") == "1"


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, x):
        return x + self.body(x)  # cause


model = nn.Sequential(nn.Linear(64, 256), Block(256), Block(256), Block(256), nn.Linear(256, 7))
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
features = torch.randn(8192, 64)
labels = features[:, :7].argmax(1)

for step in range(STEPS):
    rows = torch.randint(len(features), (384,))
    with torch.autocast("cpu", dtype=torch.bfloat16, enabled=not FIXED):  # cause
        loss = F.cross_entropy(model(features[rows]), labels[rows])  # cause
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 10 == 0:
        print(f"step {step} loss {loss.item():.4f}")
