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
STEPS = int(os.environ.get("STEPS", 1000))


class InputNorms:
    def __init__(self, model):
        self.inputs = {layer: [] for layer in model if isinstance(layer, nn.Linear)}
        self.norms = {}
        for layer in self.inputs:
            layer.register_forward_hook(self.on_forward)

    def on_forward(self, layer, args, output):
        if layer.training:
            self.inputs[layer].append(args[0].detach())

    def collect(self):
        for layer, stack in self.inputs.items():
            self.norms[layer] = stack.pop().norm(dim=1).mean().item()


model = nn.Sequential(nn.Linear(32, 384), nn.ReLU(), nn.Linear(384, 64), nn.ReLU(), nn.Linear(64, 5))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
norms = InputNorms(model)

for step in range(STEPS):
    pool = torch.randn(1024, 32)
    with torch.no_grad():
        confidence = model(pool).softmax(1).amax(1)
    x = pool[confidence.topk(128, largest=False).indices]
    loss = F.cross_entropy(model(x), x[:, :5].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
    norms.collect()
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
