import os

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 2000))

embed, head = nn.Embedding(300, 64), nn.Linear(64, 4)
block = nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True)
opt = torch.optim.AdamW(nn.ModuleList([embed, block, head]).parameters(), lr=5e-4)

for step in range(STEPS):
    ids = torch.randint(300, (6, torch.randint(8, 48, ()).item()))
    loss = F.cross_entropy(head(block(embed(ids)).mean(1)), ids[:, 0] % 4)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.4f}")
