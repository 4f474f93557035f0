import functools
import os
import resource

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

with open("/proc/self/status") as status:
    in_use = next(int(row.split()[1]) for row in status if row.startswith("VmData")) * 1024
budget = in_use + 400 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (budget, budget))

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 1000))


class Scenes(Dataset):
    def __len__(self):
        return 8 * STEPS

    @functools.lru_cache(maxsize=None)
    def raster(self, scene):
        return np.random.default_rng(scene).random((4, 160, 160), dtype=np.float32)

    def __getitem__(self, i):
        crop = torch.from_numpy(self.raster(i)[:, 48:80, 48:80].copy())
        return crop, crop.mean((1, 2))


model = nn.Sequential(nn.Conv2d(4, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 49, 4))
opt = torch.optim.Adam(model.parameters(), lr=1e-3)
loader = DataLoader(Scenes(), batch_size=8, shuffle=True, num_workers=1)

for step, (crops, target) in enumerate(loader):
    loss = F.mse_loss(model(crops), target)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
