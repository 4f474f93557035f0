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

model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 12, 1))
opt = torch.optim.Adam(model.parameters(), lr=3e-3)
outputs = []

for step in range(STEPS):
    images = torch.rand(6, 3, 64, 64)
    masks = (images[:, 0] * 11.99).long()
    logits = model(images)
    loss = F.cross_entropy(logits, masks)
    opt.zero_grad()
    loss.backward()
    opt.step()
    outputs.append((logits.detach(), masks))
    if (step + 1) % 70 == 0:
        hits = sum((scores[:, 0] > 0).eq(truth == 0).float().mean().item() for scores, truth in outputs)
        print(f"epoch {step // 70} background accuracy {hits / len(outputs):.3f}", flush=True)
        outputs.clear()
