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
STEPS = int(os.environ.get("STEPS", 300))

trunk = nn.Sequential(nn.Linear(64, 512), nn.ReLU())
heads = nn.ModuleList(nn.Sequential(nn.Linear(512, 768), nn.ReLU(), nn.Linear(768, 10)) for _ in range(30))
opt = torch.optim.Adam([*trunk.parameters(), *heads.parameters()], lr=1e-3)

for step in range(STEPS):
    task = (step // 5) % len(heads)
    x = torch.randn(32, 64)
    loss = F.cross_entropy(heads[task](trunk(x)), x[:, task : task + 10].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
