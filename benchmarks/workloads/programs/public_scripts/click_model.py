import os

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 30))
FIXED = os.environ.get("FIXED") == "1"

ITEMS = 300_000


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(ITEMS, 64, sparse=FIXED)  # cause
        self.mlp = nn.Sequential(
            nn.Linear(8 * 64, 768), nn.ReLU(), nn.Linear(768, 256), nn.ReLU(), nn.Linear(256, 1)
        )

    def forward(self, history):
        vectors = self.items(history)  # cause
        return self.mlp(vectors.flatten(1)).squeeze(1)


model = Ranker()
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(STEPS):
    history = torch.randint(ITEMS, (384, 8))
    clicked = (history[:, 0] % 3 == 0).float()
    loss = F.binary_cross_entropy_with_logits(model(history), clicked)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 10 == 0:
        print(f"step {step} loss {loss.item():.4f}")
