"""Lightning's Trainer with advised settings."""

import lightning
import torch
from advised import UPDATES, Tally, try_each
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.io import AsyncCheckpointIO
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from training import layers, on_ranks, samples


class Model(lightning.LightningModule):
    def __init__(self, settings):
        super().__init__()
        self.layers, self.tally, self.seen = nn.Sequential(*layers()), Tally(), {}
        self.optimizer_arguments = settings.section("AdamW")
        self.log_arguments = {key: settings.pop(f"self.log.{key}") for key in ("on_step", "on_epoch")}

    def training_step(self, batch):
        self.tally.microbatch(len(batch))
        names = ("bucket_bytes_cap", "find_unused_parameters", "gradient_as_bucket_view")
        self.seen = {name: getattr(self.trainer.model, name) for name in names}
        self.seen["detects_anomalies"] = torch.is_anomaly_enabled()
        loss = self.layers(batch).float().square().mean()
        self.log("loss", loss, sync_dist=True, prog_bar=True, **self.log_arguments)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), **self.optimizer_arguments)


def train(settings):
    model = Model(settings)
    saver = ModelCheckpoint("saved", enable_version_counter=False, **settings.section("ModelCheckpoint"))
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        max_steps=UPDATES,
        callbacks=[saver],
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
        strategy=DDPStrategy(**settings.section("DDPStrategy", bf16_compress_hook=bf16_compress_hook)),
        **settings.section("Trainer", AsyncCheckpointIO=AsyncCheckpointIO),
    )
    loader = torch.utils.data.DataLoader(samples(), **settings.section("DataLoader"))
    trainer.fit(model, loader)
    return model.tally.result(
        **model.seen,
        workers=loader.num_workers,
        precision=trainer.precision,
        fused=bool(trainer.optimizers[0].param_groups[0]["fused"]),
        saves_with=type(trainer.strategy.checkpoint_io).__name__,
    )


on_ranks(lambda: try_each(train))
