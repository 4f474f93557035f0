import os
import resource

import torch
import torch.nn.functional as F
from torch import nn

with open("/proc/self/status") as status:
    in_use = next(int(row.split()[1]) for row in status if row.startswith("VmData")) * 1024
budget = in_use + 450 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (budget, budget))

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 100))


class Quantizer(nn.Module):
    def __init__(self, codes, width):
        super().__init__()
        self.book = nn.Parameter(torch.randn(codes, width) * 0.1)

    def forward(self, z):
        flat = z.permute(0, 2, 3, 1).reshape(-1, z.shape[1])
        distance = (flat[:, None] - self.book[None]).square().sum(-1)
        chosen = self.book[distance.argmin(1)]
        penalty = F.mse_loss(chosen, flat.detach()) + 0.25 * F.mse_loss(flat, chosen.detach())
        out = flat + (chosen - flat).detach()
        return out.view(z.shape[0], z.shape[2], z.shape[3], -1).permute(0, 3, 1, 2), penalty


encoder, quantizer, decoder = nn.Conv2d(3, 64, 4, 4), Quantizer(512, 64), nn.ConvTranspose2d(64, 3, 4, 4)
opt = torch.optim.Adam(nn.ModuleList([encoder, quantizer, decoder]).parameters(), lr=1e-3)

for step in range(STEPS):
    images = torch.rand(8, 3, 64, 64)
    codes, penalty = quantizer(encoder(images))
    loss = F.mse_loss(decoder(codes), images) + penalty
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
