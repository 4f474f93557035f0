# ruff: noqa: E402
import time

started = time.perf_counter()

import contextlib
import json
import os
import tempfile

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

timers = dict.fromkeys(
    ["imports", "loading", "training_steps", "evaluation", "generation", "checkpoints"], 0.0
)
timers["imports"] = time.perf_counter() - started
torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 160))


@contextlib.contextmanager
def timed(name):
    start = time.perf_counter()
    yield
    timers[name] += time.perf_counter() - start


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(2048, 512),
            nn.ReLU(),
            nn.Linear(512, 10),
        )

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", F.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


class Clock(L.Callback):
    def on_train_batch_start(self, *args):
        self.start = time.perf_counter()

    def on_train_batch_end(self, *args):
        timers["training_steps"] += time.perf_counter() - self.start

    def on_validation_start(self, *args):
        self.start = time.perf_counter()

    def on_validation_end(self, *args):
        timers["evaluation"] += time.perf_counter() - self.start


class Saver(ModelCheckpoint):
    def _save_checkpoint(self, trainer, filepath):
        with timed("checkpoints"):
            super()._save_checkpoint(trainer, filepath)


with tempfile.TemporaryDirectory() as root:
    with timed("loading"):
        images, labels = torch.randn(3280, 3, 32, 32), torch.randint(10, (3280,))
        train = DataLoader(TensorDataset(images[:1280], labels[:1280]), batch_size=32, shuffle=True)
        valid = DataLoader(TensorDataset(images[1280:], labels[1280:]), batch_size=50)
        model = Classifier()
        trainer = L.Trainer(
            max_steps=STEPS,
            accelerator="cpu",
            logger=False,
            enable_progress_bar=False,
            num_sanity_val_steps=0,
            callbacks=[Clock(), Saver(root, save_top_k=-1, save_last=True)],
        )
    trainer.fit(model, train, valid)

timers["total"] = time.perf_counter() - started
print("TIMERS " + json.dumps({name: round(value, 3) for name, value in timers.items()}))
