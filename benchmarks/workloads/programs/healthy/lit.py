"""A job that Lightning drives."""

import copy

import common
import lightning
import tiny
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset
from transformers import ViTForImageClassification


class MeanTeacher(lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run = run
        self.student = ViTForImageClassification(tiny.vit(layers=3, num_labels=10))
        self.teacher = copy.deepcopy(self.student).requires_grad_(False).eval()

    def training_step(self, batch, batch_idx):
        images, labels = batch
        with torch.no_grad():
            targets = self.teacher(images).logits.softmax(-1)
        logits = self.student(images).logits
        self.log("accuracy", (logits.argmax(-1) == labels).float().mean(), on_step=False, on_epoch=True)
        return F.cross_entropy(logits, labels) + F.cross_entropy(logits, targets)

    @torch.no_grad()
    def on_train_batch_end(self, outputs, batch, batch_idx):
        for slow, fast in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            slow.lerp_(fast, 0.01)
        self.run.record(outputs["loss"].item())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.student.parameters(), lr=1e-3)


def mean_teacher(run):
    """Self-distillation: a student and its moving average see the same images."""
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
    trainer.fit(MeanTeacher(run), DataLoader(data, batch_size=32))
    print(f"accuracy {trainer.callback_metrics['accuracy']:.3f}")


if __name__ == "__main__":
    common.main(mean_teacher)
