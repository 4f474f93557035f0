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


class Meter:
    def __init__(self):
        self.total, self.count = 0.0, 0

    def update(self, value):
        self.total = self.total + value
        self.count += 1

    def mean(self):
        return self.total.item() / self.count


model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 1))
opt = torch.optim.Adam(model.parameters(), lr=1e-3)
error = Meter()

for step in range(STEPS):
    images = torch.rand(8, 3, 64, 64)
    target = images.mean(1, keepdim=True).expand(-1, 8, -1, -1).cumsum(1)
    predicted = model(images)
    loss = F.smooth_l1_loss(predicted, target)
    opt.zero_grad()
    loss.backward()
    opt.step()
    error.update((predicted - target).square().mean().sqrt())
    if step % 20 == 0:
        print(f"step {step} rmse {error.mean():.4f}", flush=True)
