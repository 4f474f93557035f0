import os

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 2000))

model = nn.Sequential(nn.Linear(9, 224), nn.SiLU(), nn.Linear(224, 224), nn.SiLU(), nn.Linear(224, 8))
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
centres = torch.randn(12, 8)

for step in range(STEPS):
    opt.zero_grad()
    for _ in range(2):
        clean = centres[torch.randint(12, (96,))]
        t, noise = torch.rand(96, 1), torch.randn(96, 8)
        loss = F.mse_loss(model(torch.cat([(1 - t) * clean + t * noise, t], 1)), noise - clean)
        (loss / 2).backward()
    opt.step()
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.4f}")
