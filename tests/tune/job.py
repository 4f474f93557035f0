"""A job that waits for its loader. With an argument, it replaces that checkpoint in every step."""

import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset


class Remote(Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        time.sleep(0.06)
        return torch.rand(4) + index


torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
for batch in DataLoader(Remote(), shuffle=True):  # the loader
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if sys.argv[1:]:
        torch.save(model.state_dict(), sys.argv[1])
