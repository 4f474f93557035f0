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
STEPS = int(os.environ.get("STEPS", 1000))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(16, 192)
        self.head = nn.Linear(192, 10)

    def forward(self, patches):
        hidden = torch.tanh(self.embed(patches))
        return self.head(hidden.mean(1)), hidden


model = Net()
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
summaries, seen = [], []

for step in range(STEPS):
    patches = torch.randn(16, 197, 16)
    labels = patches.mean(1)[:, :10].argmax(1)
    logits, hidden = model(patches)
    loss = F.cross_entropy(logits, labels)
    opt.zero_grad()
    loss.backward()
    opt.step()
    summaries.append(hidden[:, 0].detach())
    seen.append(labels)
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
print("spread", torch.cat(summaries).std().item(), "labels", torch.cat(seen).bincount().tolist())
