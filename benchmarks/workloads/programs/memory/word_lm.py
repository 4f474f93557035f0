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
STEPS = int(os.environ.get("STEPS", 300))

VOCAB = 4000
model = nn.Sequential(nn.Embedding(VOCAB, 32), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, VOCAB))
opt = torch.optim.AdamW(model.parameters(), lr=2e-3)
held_out = torch.randint(VOCAB, (1200, 33))


@torch.no_grad()
def evaluate():
    model.eval()
    outputs = None
    for ids in held_out.split(32):
        logits = model(ids[:, :-1])
        outputs = logits if outputs is None else torch.cat([outputs, logits])
    model.train()
    return (outputs.argmax(-1) == held_out[:, 1:]).float().mean().item()


for step in range(STEPS):
    ids = torch.randint(VOCAB, (4, 33))
    loss = F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
    if (step + 1) % 100 == 0:
        print("accuracy", evaluate())
