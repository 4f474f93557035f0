"""A reported slowdown under Lightning, in miniature. cases.json links the report."""

import tempfile

import common
import lightning
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regressor(lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run = run
        hidden = [layer for _ in range(3) for layer in (nn.Linear(1024, 1024), nn.ReLU())]
        self.net = nn.Sequential(nn.Linear(32, 1024), nn.ReLU(), *hidden, nn.Linear(1024, 1))

    def training_step(self, batch, batch_idx):
        features, targets = batch
        return F.mse_loss(self.net(features), targets)

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.run.record(outputs["loss"].item())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-4)


def checkpoint_every_epoch(run):
    """A wide model on a data set so small that an epoch is one batch."""
    loader = DataLoader(TensorDataset(torch.randn(96, 32), torch.randn(96, 1)), batch_size=96, shuffle=True)
    with tempfile.TemporaryDirectory() as folder:
        trainer = lightning.Trainer(  # cause: checkpoint_every_epoch
            max_epochs=run.steps,
            accelerator="cpu",
            default_root_dir=folder,
            logger=False,
            enable_checkpointing=not run.fixed,  # cause: checkpoint_every_epoch
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(Regressor(run), loader)  # cause: checkpoint_every_epoch


if __name__ == "__main__":
    common.main(checkpoint_every_epoch)
