import os
import tempfile

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 2000))

encoder = nn.Sequential(nn.Linear(196, 256), nn.SiLU(), nn.Linear(256, 32))
decoder = nn.Sequential(nn.Linear(16, 256), nn.SiLU(), nn.Linear(256, 196))
model = nn.ModuleList([encoder, decoder])
opt = torch.optim.Adam(model.parameters(), lr=1e-3)
data = (torch.randn(4096, 8) @ torch.randn(8, 196)).sigmoid()
workdir = tempfile.TemporaryDirectory()

for step in range(STEPS):
    x = data[torch.randint(len(data), (96,))]
    mean, log_var = encoder(x).chunk(2, 1)
    logits = decoder(mean + torch.randn_like(mean) * (0.5 * log_var).exp())
    divergence = 0.5 * (mean.square() + log_var.exp() - 1 - log_var).sum()
    loss = (F.binary_cross_entropy_with_logits(logits, x, reduction="sum") + divergence) / len(x)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step == STEPS * 3 // 5:
        torch.save(
            {"model": model.state_dict(), "opt": opt.state_dict()}, os.path.join(workdir.name, "vae.pt")
        )
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.4f}")
workdir.cleanup()
