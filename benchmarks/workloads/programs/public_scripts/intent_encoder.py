import gc
import os

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 30))
FIXED = os.environ.get("FIXED") == "1"

embed = nn.Embedding(2000, 128)
encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True), 3)
head = nn.Linear(128, 12)
opt = torch.optim.AdamW(nn.ModuleList([embed, encoder, head]).parameters(), lr=3e-4)
tokens = torch.randint(2000, (1024, 48))
labels = tokens[:, 0] % 12


def finish_step(step, loss):
    if step % 10 == 0:
        print(f"step {step} loss {loss.item():.4f}")
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
    if not FIXED:
        gc.collect()  # cause


for step in range(STEPS):
    rows = torch.randint(len(tokens), (12,))
    loss = F.cross_entropy(head(encoder(embed(tokens[rows])).mean(1)), labels[rows])
    opt.zero_grad()
    loss.backward()
    opt.step()
    finish_step(step, loss)
