import os
import random
import time

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 700))


class Store:
    def __init__(self):
        self.rng = random.Random(4)

    def get(self, key):
        if self.rng.random() < 0.018:
            raise ConnectionError(key)
        return torch.randn(128, 64)


def fetch(store, key):
    for attempt in range(6):
        try:
            return store.get(key)
        except ConnectionError:
            time.sleep(random.uniform(0.1, 0.4) * 2**attempt)  # cause
    raise RuntimeError(f"could not read {key}")


model = nn.Sequential(nn.Linear(64, 384), nn.ReLU(), nn.Linear(384, 384), nn.ReLU(), nn.Linear(384, 10))
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
random.seed(0)
store = Store()

for step in range(STEPS):
    x = fetch(store, f"part-{step:05d}")  # cause
    loss = F.cross_entropy(model(x), x[:, :10].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.4f}")
