import os
import statistics
import threading

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 700))


class Reporter(threading.Thread):
    def __init__(self, model):
        super().__init__(daemon=True)
        self.model = model
        self.stopping = threading.Event()
        self.latest = {}

    def run(self):
        while not self.stopping.wait(0.6):
            for name, p in self.model.named_parameters():
                values = p.detach().flatten().tolist()  # cause
                self.latest[name] = (statistics.median(values), statistics.pstdev(values))  # cause


model = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
reporter = Reporter(model)
reporter.start()  # cause

for step in range(STEPS):
    x = torch.randn(64, 64)
    loss = F.cross_entropy(model(x), x[:, :10].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.4f}")

reporter.stopping.set()
reporter.join()
print(reporter.latest.get("2.weight"))
