import os
import tempfile

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 30))
FIXED = os.environ.get("FIXED") == "1"


class Frames(Dataset):
    def __init__(self, root, sets, frames):
        self.paths = [os.path.join(root, f"set{i}.npy") for i in range(sets)]
        self.frames = frames
        self.opened = {}

    def __len__(self):
        return len(self.paths) * self.frames

    def read_set(self, number):
        if FIXED:
            if number not in self.opened:
                self.opened[number] = np.load(self.paths[number])
            return self.opened[number]
        return np.load(self.paths[number])  # cause

    def __getitem__(self, i):
        coords = self.read_set(i // self.frames)[i % self.frames]  # cause
        coords = torch.from_numpy(coords.copy()).view(-1, 3)
        return coords, coords.square().mean()


model = nn.Sequential(nn.Linear(3, 128), nn.Tanh(), nn.Linear(128, 256), nn.Tanh(), nn.Linear(256, 1))
opt = torch.optim.Adam(model.parameters(), lr=1e-3)

with tempfile.TemporaryDirectory() as root:
    rng = np.random.default_rng(0)
    for i in range(2):
        np.save(os.path.join(root, f"set{i}.npy"), rng.standard_normal((4000, 128 * 3), dtype=np.float32))
    data = Frames(root, 2, 4000)
    sampler = torch.utils.data.RandomSampler(data, replacement=True, num_samples=32 * STEPS)
    for step, (coords, energy) in enumerate(DataLoader(data, batch_size=32, sampler=sampler)):
        loss = F.mse_loss(model(coords).mean((1, 2)), energy)
        opt.zero_grad()
        loss.backward()
        opt.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}")
