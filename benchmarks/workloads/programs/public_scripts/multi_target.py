import os
import tempfile

import lightning as L
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 30))
FIXED = os.environ.get("FIXED") == "1"

TARGETS = 48


class Regressor(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(128, 768), nn.ReLU(), nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, TARGETS)
        )

    def training_step(self, batch, batch_idx):
        x, y = batch
        errors = (self.net(x) - y).square().mean(0)
        if not FIXED or (batch_idx + 1) % 50 == 0:
            self.log_dict({f"train/mse_{i}": value for i, value in enumerate(errors.detach())})  # cause
        return errors.mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-3)


x = torch.randn(4096, 128)
loader = DataLoader(TensorDataset(x, x @ torch.randn(128, TARGETS) / 11), batch_size=64, shuffle=True)
with tempfile.TemporaryDirectory() as root:
    trainer = L.Trainer(
        max_steps=STEPS,
        accelerator="cpu",
        logger=TensorBoardLogger(root),
        log_every_n_steps=50 if FIXED else 1,  # cause
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Regressor(), loader)
