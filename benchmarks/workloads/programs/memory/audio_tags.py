import itertools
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
STEPS = int(os.environ.get("STEPS", 270))


class Clips(Dataset):
    def __init__(self):
        self.loaded = {}

    def __len__(self):
        return 720

    def __getitem__(self, i):
        if i not in self.loaded:
            self.loaded[i] = np.random.default_rng(i).random((64, 600), dtype=np.float32)
        start = torch.randint(500, ()).item()
        return torch.from_numpy(self.loaded[i][:, start : start + 100].copy()), i % 6


model = nn.Sequential(nn.Conv1d(64, 64, 5), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 6))
opt = torch.optim.Adam(model.parameters(), lr=1e-3)
loader = DataLoader(Clips(), batch_size=8, shuffle=True, num_workers=1, persistent_workers=True)
batches = itertools.chain.from_iterable(itertools.repeat(loader))

for step, (x, y) in zip(range(STEPS), batches):
    loss = F.cross_entropy(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
