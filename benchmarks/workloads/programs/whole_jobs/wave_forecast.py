import os

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 2000))

rnn, head = nn.GRU(1, 48, batch_first=True), nn.Linear(48, 1)
params = [*rnn.parameters(), *head.parameters()]
opt = torch.optim.Adam(params, lr=3e-3)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(opt, STEPS)
windows = (torch.arange(20_000) * 0.2).sin().add(0.1 * torch.randn(20_000)).unfold(0, 13, 1)

for step in range(STEPS):
    rows = windows[torch.randint(len(windows), (32,))]
    loss = F.mse_loss(head(rnn(rows[:, :-1, None])[0][:, -1]), rows[:, -1:])
    opt.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(params, 1.0)
    opt.step()
    schedule.step()
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.4f}")
