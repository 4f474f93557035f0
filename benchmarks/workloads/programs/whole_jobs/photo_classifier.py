import os
import random

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageFilter
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 200))


class Photos(Dataset):
    def __init__(self):
        rng = np.random.default_rng(0)
        self.pixels = rng.integers(0, 256, (48, 32, 32, 3), dtype=np.uint8)

    def __len__(self):
        return 16 * 25

    def __getitem__(self, i):
        image = Image.fromarray(self.pixels[i % 48])
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        if random.random() < 0.3:
            image = image.filter(ImageFilter.MedianFilter(11))  # cause
        return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255, i % 8


model = nn.Sequential(
    nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 49, 8)
)
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
data = Photos()
sampler = torch.utils.data.RandomSampler(data, replacement=True, num_samples=16 * STEPS)

for step, (x, y) in enumerate(DataLoader(data, batch_size=16, sampler=sampler, num_workers=1)):
    loss = F.cross_entropy(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.4f}")
