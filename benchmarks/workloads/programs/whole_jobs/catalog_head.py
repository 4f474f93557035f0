import os
import tempfile

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 600))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(100_000, 128).requires_grad_(False)
        self.head = nn.Sequential(nn.Linear(512, 384), nn.ReLU(), nn.Linear(384, 10))

    def forward(self, ids):
        return self.head(self.table(ids).flatten(1))


model = Model()
opt = torch.optim.AdamW(model.head.parameters(), lr=1e-3)
workdir = tempfile.TemporaryDirectory()


def save(step):
    path = os.path.join(workdir.name, "last.pt")
    torch.save({"step": step, "model": model.state_dict(), "opt": opt.state_dict()}, path + ".part")  # cause
    os.replace(path + ".part", path)  # cause


for step in range(STEPS):
    ids = torch.randint(100_000, (128, 4))
    loss = F.cross_entropy(model(ids), ids[:, 0] % 10)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if (step + 1) % 15 == 0:
        save(step)  # cause
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.4f}")
workdir.cleanup()
