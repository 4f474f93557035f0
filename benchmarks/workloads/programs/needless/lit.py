"""A job that Lightning drives."""

import common
import lightning
import tiny
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from transformers import ViTModel


class Probe(lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run = run
        self.tower = ViTModel(tiny.vit(layers=4), add_pooling_layer=False).eval()  # cause: frozen_tower
        self.head = nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 10))
        if run.fixed:
            self.tower.requires_grad_(False)

    def training_step(self, batch, batch_idx):
        images, labels = batch
        features = self.tower(images).last_hidden_state.mean(1)  # cause: frozen_tower
        return F.cross_entropy(self.head(features), labels)

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.run.record(outputs["loss"].item())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.head.parameters(), lr=1e-3)  # cause: frozen_tower


def frozen_tower(run):
    """Trains a small head on the features of a ViT that stays as it is."""
    count = 32 * run.steps
    data = TensorDataset(torch.randn(count, 3, 32, 32), torch.randint(10, (count,)))
    trainer = lightning.Trainer(
        max_steps=run.steps,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Probe(run), DataLoader(data, batch_size=32))


if __name__ == "__main__":
    common.main(frozen_tower)
