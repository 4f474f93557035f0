import os

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 30))
FIXED = os.environ.get("FIXED") == "1"


class Tagger(nn.Module):
    def __init__(self, width=256):
        super().__init__()
        self.proj = nn.Conv3d(3, width, kernel_size=(2, 14, 14), stride=(2, 14, 14))  # cause
        self.block = nn.TransformerEncoderLayer(width, 4, 512, dropout=0.0, batch_first=True)
        self.head = nn.Linear(width, 10)

    def forward(self, patches):
        batch, count, _ = patches.shape
        if FIXED:
            tokens = F.linear(patches, self.proj.weight.flatten(1), self.proj.bias)
        else:
            tokens = self.proj(patches.view(-1, 3, 2, 14, 14))  # cause
        return self.head(self.block(tokens.view(batch, count, -1)).mean(1))


model = Tagger()
opt = torch.optim.AdamW(model.parameters(), lr=3e-4)
clips = torch.randn(64, 64, 3 * 2 * 14 * 14)
labels = torch.randint(10, (64,))
for step in range(STEPS):
    rows = torch.randint(64, (8,))
    loss = F.cross_entropy(model(clips[rows]), labels[rows])
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 10 == 0:
        print(f"step {step} loss {loss.item():.4f}")
