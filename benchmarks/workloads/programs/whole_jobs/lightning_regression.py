import os

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 2000))


class Regressor(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(64, 320), nn.GELU(), nn.Linear(320, 320), nn.GELU(), nn.Linear(320, 1)
        )

    def training_step(self, batch, batch_idx):
        loss = F.mse_loss(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


x = torch.randn(16_000, 64)
loader = DataLoader(TensorDataset(x, x[:, :4].sin().sum(1, keepdim=True)), batch_size=32, shuffle=True)
trainer = L.Trainer(
    max_steps=STEPS, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(Regressor(), loader)
print("loss", trainer.callback_metrics["loss"].item())
