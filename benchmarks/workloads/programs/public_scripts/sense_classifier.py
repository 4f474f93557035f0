import os

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 30))
FIXED = os.environ.get("FIXED") == "1"

CLASSES = 300


class Scores:
    def __init__(self):
        self.classes = torch.arange(CLASSES)
        self.table = torch.zeros(CLASSES, CLASSES)

    def update(self, predicted, target):
        if FIXED:
            self.table.index_put_((target, predicted), torch.ones(len(target)), accumulate=True)
        else:
            rows, columns = self.classes[:, None], self.classes[:, None, None]
            self.table += ((predicted == rows) & (target == columns)).sum(2, dtype=torch.float32)  # cause

    def recall(self):
        return (self.table.diag() / self.table.sum(1).clamp(min=1)).mean().item()


model = nn.Sequential(
    nn.Linear(512, 1024), nn.GELU(), nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, CLASSES)
)
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
centres = torch.randn(CLASSES, 512)
scores = Scores()

for step in range(STEPS):
    target = torch.randint(CLASSES, (128,))
    logits = model(centres[target] + torch.randn(128, 512))
    loss = F.cross_entropy(logits, target)
    opt.zero_grad()
    loss.backward()
    opt.step()
    scores.update(logits.argmax(1), target)
    if step % 10 == 0:
        print(f"step {step} loss {loss.item():.4f}")
print("recall", scores.recall())
