import copy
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

model = nn.Sequential(nn.Linear(128, 768), nn.ReLU(), nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, 10))
opt = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
averages = {}

for step in range(STEPS):
    x = torch.randn(32, 128)
    loss = F.cross_entropy(model(x), x[:, :10].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
    for start, decay in ((40, 0.9), (80, 0.99), (120, 0.999)):
        if step == start:
            averages[decay] = copy.deepcopy(model).requires_grad_(False)
    with torch.no_grad():
        for decay, average in averages.items():
            for mean, p in zip(average.parameters(), model.parameters()):
                mean.lerp_(p, 1 - decay)
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
