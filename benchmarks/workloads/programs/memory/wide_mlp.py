import os
import resource

import torch
import torch.nn.functional as F
from torch import nn

with open("/proc/self/status") as status:
    in_use = next(int(row.split()[1]) for row in status if row.startswith("VmData")) * 1024
budget = in_use + 400 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (budget, budget))

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 288))

model = nn.Sequential(nn.Linear(128, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10))
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
pending = []

for step in range(STEPS):
    x = torch.randn(32, 128)
    loss = F.cross_entropy(model(x), x[:, :10].argmax(1))
    (loss / 8).backward()
    pending.append(loss)
    if len(pending) == 8:
        opt.step()
        opt.zero_grad()
        pending.clear()
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
