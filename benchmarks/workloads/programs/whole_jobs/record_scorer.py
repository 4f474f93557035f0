import gc
import os

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 600))

model = nn.Sequential(nn.Linear(64, 384), nn.ReLU(), nn.Linear(384, 384), nn.ReLU(), nn.Linear(384, 10))
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
records = [{"id": i, "tags": [i % 7, i % 11], "meta": {"fold": [i % 5]}} for i in range(150_000)]
features = torch.randn(len(records), 64)
gc.disable()

for step in range(STEPS):
    rows = torch.randint(len(records), (128,))
    labels = torch.tensor([records[i]["tags"][0] for i in rows.tolist()])
    loss = F.cross_entropy(model(features[rows]), labels)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 40 == 39:
        gc.collect()  # cause
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.4f}")
