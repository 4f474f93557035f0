"""A Lightning job with several faults."""

import time

import common
import lightning
import numpy as np
import tiny
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset
from transformers import BertModel, ViTModel

FAULTS = {"dual_encoder": ("fetch", "tower", "prompts", "quantiles")}


class RemoteImages(Dataset):
    """Stands in for a store that takes a millisecond to answer a request of any size."""

    def __init__(self, count, batched):
        self.images, self.labels = torch.randn(count, 3, 32, 32), torch.randint(48, (count,))
        self.batched = batched

    def __len__(self):
        return len(self.images)

    def request(self, keys):
        time.sleep(0.001)  # cause: dual_encoder.fetch
        return [(self.images[key], self.labels[key]) for key in keys]

    def __getitems__(self, keys):
        if self.batched:
            return self.request(keys)
        return [self.request([key])[0] for key in keys]  # cause: dual_encoder.fetch


class DualEncoder(lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run = run
        self.image = ViTModel(tiny.vit(layers=3), add_pooling_layer=False)  # cause: dual_encoder.tower
        self.text = BertModel(tiny.bert(layers=4), add_pooling_layer=False).requires_grad_(False)
        self.projection = nn.Sequential(nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128))
        self.register_buffer("prompts", torch.randint(3, tiny.VOCAB, (48, 12)))
        self.classes = None
        self.spreads = []
        if run.fix("tower"):
            self.image.requires_grad_(False)

    def training_step(self, batch, batch_idx):
        images, labels = batch
        if self.classes is None or not self.run.fix("prompts"):
            self.classes = self.text(self.prompts).last_hidden_state.mean(1)  # cause: dual_encoder.prompts
        features = self.image(images).last_hidden_state.mean(1)  # cause: dual_encoder.tower
        similarity = F.normalize(self.projection(features)) @ F.normalize(self.classes).T
        return F.cross_entropy(10 * similarity, labels)

    def on_train_batch_end(self, outputs, batch, batch_idx):
        if batch_idx % 500 == 0 or not self.run.fix("quantiles"):
            for weight in self.parameters():  # cause: dual_encoder.quantiles
                spread = np.percentile(weight.detach().numpy(), [1, 50, 99])  # cause: dual_encoder.quantiles
                self.spreads.append(spread)
        self.run.record(outputs["loss"].item())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.projection.parameters(), lr=1e-3)  # cause: dual_encoder.tower


def dual_encoder(run):
    """Trains a projection between a fixed image encoder and a fixed text encoder."""
    model = DualEncoder(run)
    trainer = lightning.Trainer(
        max_steps=run.steps,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, DataLoader(RemoteImages(24 * run.steps, batched=run.fix("fetch")), batch_size=24))
    print(f"largest 99th percentile of a weight {np.max(model.spreads):.3f}")


if __name__ == "__main__":
    common.main(dual_encoder, faults=FAULTS)
