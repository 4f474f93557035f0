import os

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 2000))

generator = nn.Sequential(nn.Linear(16, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 2))
critic = nn.Sequential(
    nn.Linear(2, 256), nn.LeakyReLU(0.2), nn.Linear(256, 256), nn.LeakyReLU(0.2), nn.Linear(256, 1)
)
opt_g = torch.optim.RMSprop(generator.parameters(), lr=1e-4)
opt_c = torch.optim.RMSprop(critic.parameters(), lr=1e-4)

for round_number in range(-(-STEPS // 6)):
    for _ in range(5):
        real = F.normalize(torch.randn(96, 2))
        with torch.no_grad():
            fake = generator(torch.randn(96, 16))
        critic_loss = critic(fake).mean() - critic(real).mean()
        opt_c.zero_grad()
        critic_loss.backward()
        opt_c.step()
        with torch.no_grad():
            for p in critic.parameters():
                p.clamp_(-0.05, 0.05)
    generator_loss = -critic(generator(torch.randn(96, 16))).mean()
    opt_g.zero_grad()
    generator_loss.backward()
    opt_g.step()
    if round_number % 50 == 0:
        print(f"round {round_number} distance {-critic_loss.item():.4f}")
