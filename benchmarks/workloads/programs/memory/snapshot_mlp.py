import collections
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
STEPS = int(os.environ.get("STEPS", 280))

model = nn.Sequential(nn.Linear(128, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
history, snapshots = [], collections.deque(maxlen=12)

for step in range(STEPS):
    x = torch.randn(32, 128)
    loss = F.cross_entropy(model(x), x[:, :10].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
    history.append({"step": step, "loss": loss.item()})
    if step % 12 == 0:
        snapshots.append({name: value.clone() for name, value in model.state_dict().items()})
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)

model.load_state_dict({name: sum(s[name] for s in snapshots) / len(snapshots) for name in snapshots[0]})
print("best", min(row["loss"] for row in history))
