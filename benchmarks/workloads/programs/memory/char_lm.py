import os
import resource

import torch
import torch.nn.functional as F
from torch import nn

with open("/proc/self/status") as status:
    in_use = next(int(row.split()[1]) for row in status if row.startswith("VmData")) * 1024
budget = in_use + 400 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (budget, budget))

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 240))

embed, head = nn.Embedding(1000, 32), nn.Linear(32, 1000)
block = nn.TransformerEncoderLayer(32, 2, 64, dropout=0.0, batch_first=True)
opt = torch.optim.AdamW(nn.ModuleList([embed, block, head]).parameters(), lr=1e-3)
text = torch.randint(1000, (50_000,))

for step in range(STEPS):
    length = min(256, 16 + 16 * (step // 8))
    ids = torch.stack([text[i : i + length + 1] for i in torch.randint(49_000, (3,)).tolist()])
    mask = nn.Transformer.generate_square_subsequent_mask(length)
    logits = head(block(embed(ids[:, :-1]), src_mask=mask, is_causal=True))
    loss = F.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
