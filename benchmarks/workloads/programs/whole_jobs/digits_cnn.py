import os

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 2000))

model = nn.Sequential(
    nn.Conv2d(1, 16, 3, 2),
    nn.BatchNorm2d(16),
    nn.ReLU(),
    nn.Conv2d(16, 32, 3, 2),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(32 * 36, 10),
)
opt = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
schedule = torch.optim.lr_scheduler.StepLR(opt, 3, 0.5)
labels = torch.randint(10, (6400,))
images = torch.randn(10, 1, 28, 28)[labels] + 8 * torch.randn(6400, 1, 28, 28)
loader = DataLoader(TensorDataset(images, labels), batch_size=32, shuffle=True)

step = 0
while step < STEPS:
    for x, y in loader:
        loss = F.cross_entropy(model(x), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
        step += 1
        if step == STEPS:
            break
    schedule.step()
    print(f"step {step} loss {loss.item():.4f}")
