import os
import resource

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

with open("/proc/self/status") as status:
    in_use = next(int(row.split()[1]) for row in status if row.startswith("VmData")) * 1024
budget = in_use + 400 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (budget, budget))

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 300))


class Reader(nn.Module):
    def __init__(self, width=64, heads=4):
        super().__init__()
        self.heads = heads
        self.embed = nn.Embedding(1000, width, padding_idx=0)
        self.qkv = nn.Linear(width, 3 * width)
        self.head = nn.Linear(width, 2)

    def forward(self, ids):
        q, k, v = self.qkv(self.embed(ids)).view(*ids.shape, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-1, -2) / 4
        weights = scores.masked_fill((ids == 0)[:, None, None], -1e9).softmax(-1)
        return self.head((weights @ v).mean(2).flatten(1))


def collate(documents):
    return nn.utils.rnn.pad_sequence(documents, batch_first=True)


lengths = np.random.default_rng(3).lognormal(3.8, 0.3, 8 * 300).astype(int)
lengths[8 * 87 + 5] = 1150
documents = [torch.randint(1, 1000, (n,)) for n in lengths]
model = Reader()
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)

for step, ids in zip(range(STEPS), DataLoader(documents, batch_size=8, collate_fn=collate)):
    loss = F.cross_entropy(model(ids), ids[:, 0] % 2)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
