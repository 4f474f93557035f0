"""The job of benchmarks/bench.py: a small classifier, with the changes that its arguments name.

`wait=MS` stands for a device: the step sleeps for that long. `work=N` multiplies N pairs of matrices instead.
"""

import sys
import time

import torch
from torch import nn

changes = dict(word.partition("=")[::2] for word in sys.argv[1:])
torch.set_num_threads(1)
data = torch.Generator().manual_seed(1)
inputs = torch.randn(2048, 3, 8, 8, generator=data)
labels = (inputs.flatten(1) @ torch.randn(192, 10, generator=data)).argmax(1)
if "unseeded" not in changes:
    torch.manual_seed(0)
if "conv" in changes:
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(576, 10)]
else:
    layers = [nn.Flatten(), nn.Linear(192, 64), nn.ReLU(), nn.Dropout(float(changes.get("dropout", 0)))]
    layers.append(nn.Linear(64, 10))
model = nn.Sequential(*layers)
if "channels_last" in changes:
    model.to(memory_format=torch.channels_last)
if "frozen" in changes:
    next(model.parameters()).requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters(), float(changes.get("lr", 3e-3)), fused="fused" in changes)
pieces, matrix = int(changes.get("accumulate", 1)), torch.ones(160, 160)

for step in range(100_000):
    for batch in torch.randint(len(inputs), (int(changes.get("batch", 32)),)).chunk(pieces):
        with torch.autocast("cpu", enabled="autocast" in changes):
            logits = model(inputs[batch])
        smoothing = float(changes.get("smoothing", 0))
        loss = nn.functional.cross_entropy(logits.float(), labels[batch], label_smoothing=smoothing)
        (loss / pieces).backward()
    if "clip" in changes:
        nn.utils.clip_grad_norm_(model.parameters(), float(changes["clip"]))
    optimizer.step()
    if "stale_gradients" not in changes or step % 2:
        optimizer.zero_grad()
    time.sleep(float(changes.get("wait", 0)) / 1000)
    for _ in range(int(changes.get("work", 0))):
        matrix @ matrix
