import functools
import os
import resource

import numpy as np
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

@functools.lru_cache(maxsize=400)
def tile(number):
    return torch.from_numpy(np.random.default_rng(number).random((4, 128, 128), dtype=np.float32))


model = nn.Sequential(nn.AvgPool2d(4), nn.Conv2d(4, 16, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 225, 4))
opt = torch.optim.Adam(model.parameters(), lr=1e-4)
for step in range(STEPS):
    x = torch.stack([tile(n) for n in torch.randint(5000, (4,)).tolist()])
    loss = F.mse_loss(model(x), x.mean((2, 3)))
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
