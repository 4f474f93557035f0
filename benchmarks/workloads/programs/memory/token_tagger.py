import os
import resource

import torch
import torch.nn.functional as F
from torch import nn

with open("/proc/self/status") as status:
    in_use = next(int(row.split()[1]) for row in status if row.startswith("VmData")) * 1024
budget = in_use + 300 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (budget, budget))

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 1000))


class RunLog:
    def __init__(self):
        self.rows = []

    def add(self, **values):
        self.rows.append(values)

    def recent(self, key):
        values = [row[key] for row in self.rows[-20:]]
        return sum(values) / len(values)


model = nn.Sequential(nn.Embedding(3000, 64), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 40))
opt = torch.optim.AdamW(model.parameters(), lr=2e-3)
log = RunLog()

for step in range(STEPS):
    tokens = torch.randint(3000, (16, 64))
    logits = model(tokens)
    loss = F.cross_entropy(logits.flatten(0, 1), (tokens % 40).flatten())
    opt.zero_grad()
    loss.backward()
    opt.step()
    log.add(step=step, loss=loss.item(), scores=logits.softmax(-1).tolist())
    if step % 20 == 0:
        print(f"step {step} loss {log.recent('loss'):.4f}", flush=True)
