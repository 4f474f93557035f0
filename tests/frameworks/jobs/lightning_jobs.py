"""Lightning's Trainer with DDP on gloo."""

import json
import time
from pathlib import Path

import lightning
import torch
from forkserver import serve
from fsspec.implementations.local import LocalFileOpener
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.io import AsyncCheckpointIO
from torch import nn
from torch.profiler import record_function
from training import EVALUATES_AFTER, SAVES_AFTER, UPDATES, Record, layers, on_ranks, samples


class Model(lightning.LightningModule):
    def __init__(self, record, optimizer_arguments, fails_at=None):
        super().__init__()
        self.layers = nn.Sequential(*layers())
        self.record, self.optimizer_arguments, self.fails_at = record, optimizer_arguments, fails_at

    def training_step(self, batch):
        if self.global_step == self.fails_at:
            raise ValueError("the script's own")
        self.record.microbatch(self.global_step, len(batch))
        return self.record.loss(self.layers(batch).float().square().mean())

    def validation_step(self, batch):
        self.layers(batch)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), **self.optimizer_arguments)


def _trainer(**arguments):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    return lightning.Trainer(**{"accelerator": "cpu", "max_steps": UPDATES, **quiet, **arguments})


def _before_each_write(action):
    """Lightning writes a checkpoint through fsspec, once `torch.save` has returned."""

    def write(file, data):
        action()
        return file.f.write(data)

    LocalFileOpener.write = write


def _mark_write():
    with record_function("writing to storage"):
        pass


def fit(accumulation=1, trainer=None, optimizer=None, loader=None):
    """The last three are further arguments of the Trainer, of AdamW and of the DataLoader."""

    def work():
        _before_each_write(_mark_write)
        record = Record()
        arguments = {"accumulate_grad_batches": accumulation, **(trainer or {})}
        fitter = _trainer(
            strategy="ddp",
            devices=2,
            val_check_interval=EVALUATES_AFTER * arguments["accumulate_grad_batches"],
            num_sanity_val_steps=0,
            callbacks=[ModelCheckpoint("saved", every_n_train_steps=SAVES_AFTER)],
            **arguments,
        )
        batches = torch.utils.data.DataLoader(samples(), **{"batch_size": 4, **(loader or {})})
        fitter.fit(Model(record, optimizer or {}), batches, torch.utils.data.DataLoader(samples(8), 4))
        record.report(fitter.global_step)

    on_ranks(work)


def ending(fails_at=None):
    """Saves slowly in the background, and notes how Lightning says that training ended."""
    heard = []

    class Logger(CSVLogger):
        def finalize(self, status):
            heard.append(status)

    class Alerts(lightning.Callback):
        def on_exception(self, *_):
            heard.append("on_exception")

        def on_train_end(self, *_):
            heard.append("on_train_end")

    _before_each_write(lambda: time.sleep(1))
    callbacks = [Alerts(), ModelCheckpoint("saved", "last", every_n_train_steps=SAVES_AFTER)]
    fitter = _trainer(devices=1, logger=Logger("logs"), callbacks=callbacks, plugins=[AsyncCheckpointIO()])
    try:
        fitter.fit(Model(Record(), {}, fails_at), torch.utils.data.DataLoader(samples(), 4))
    finally:
        saved = [torch.load(path)["global_step"] for path in Path("saved").glob("*.ckpt")]
        Path("rank0.json").write_text(json.dumps({"heard": heard, "saved": saved}))


serve(globals())
