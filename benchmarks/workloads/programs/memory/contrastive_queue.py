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

encoder = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256))
opt = torch.optim.SGD(encoder.parameters(), lr=0.03, momentum=0.9)
bank = torch.empty(100_000, 256)
written = 0

for step in range(STEPS):
    x = torch.randn(512, 64)
    with torch.no_grad():
        keys = F.normalize(encoder(x + 0.1 * torch.randn_like(x)))
        bank[(written + torch.arange(512)) % len(bank)] = keys
    written += 512
    queries = F.normalize(encoder(x[:64]))
    negatives = bank[torch.randint(min(written, len(bank)), (512,))]
    logits = torch.cat([(queries * keys[:64]).sum(1, keepdim=True), queries @ negatives.T], 1)
    loss = F.cross_entropy(logits / 0.1, torch.zeros(64, dtype=torch.long))
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
