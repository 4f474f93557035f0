"""Jobs that the Hugging Face Trainer drives."""

import tempfile

import common
import tiny
import torch
import torch.nn.functional as F
from transformers import BertForSequenceClassification, Trainer, ViTForImageClassification


def sentences(count, shortest, longest):
    lengths = torch.randint(shortest, longest + 1, (count,)).tolist()
    return [{"input_ids": torch.randint(3, tiny.VOCAB, (n,)), "labels": n % 2} for n in lengths]


class DistillationTrainer(Trainer):
    def __init__(self, *args, teacher, **kwargs):
        super().__init__(*args, **kwargs)
        self.teacher = teacher

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        student = model(**inputs)
        taught = self.teacher(input_ids=inputs["input_ids"]).logits  # cause: teacher_with_grads
        soft = F.kl_div(student.logits.log_softmax(-1), taught.softmax(-1), reduction="batchmean")
        loss = student.loss + soft
        return (loss, student) if return_outputs else loss


def teacher_with_grads(run):
    """Distils a four-layer BERT into a one-layer BERT."""
    teacher = BertForSequenceClassification(tiny.bert(layers=4)).eval()  # cause: teacher_with_grads
    if run.fixed:
        teacher.requires_grad_(False)
    with tempfile.TemporaryDirectory() as folder:
        trainer = DistillationTrainer(
            model=BertForSequenceClassification(tiny.bert(layers=1)),
            teacher=teacher,
            args=tiny.training_arguments(folder, run.steps, 12),
            train_dataset=sentences(12 * run.steps, 40, 40),
            callbacks=[tiny.RecordLoss(run)],
        )
        trainer.train()


class AccuracyTrainer(Trainer):
    def __init__(self, *args, reuse_logits, **kwargs):
        super().__init__(*args, **kwargs)
        self.reuse_logits = reuse_logits
        self.accuracies = []

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        with torch.no_grad():
            if self.reuse_logits:
                logits = outputs.logits
            else:
                logits = model(pixel_values=inputs["pixel_values"]).logits  # cause: metric_forward
            self.accuracies.append((logits.argmax(-1) == inputs["labels"]).float().mean().item())
        return (outputs.loss, outputs) if return_outputs else outputs.loss


def metric_forward(run):
    """Trains a ViT and follows its accuracy on the training batches."""
    images = [{"pixel_values": torch.randn(3, 32, 32), "labels": i % 10} for i in range(40 * run.steps)]
    with tempfile.TemporaryDirectory() as folder:
        trainer = AccuracyTrainer(
            model=ViTForImageClassification(tiny.vit(layers=3, num_labels=10)),
            reuse_logits=run.fixed,
            args=tiny.training_arguments(folder, run.steps, 40),
            train_dataset=images,
            callbacks=[tiny.RecordLoss(run)],
        )
        trainer.train()
    print(f"accuracy {sum(trainer.accuracies) / len(trainer.accuracies):.3f}")


def max_length_padding(run):
    """Fine-tunes BERT on short sentences."""

    def collate(examples):
        rows = [example["input_ids"] for example in examples]
        width = max(map(len, rows)) if run.fixed else 128  # cause: max_length_padding
        ids = torch.stack([F.pad(row, (0, width - len(row))) for row in rows])  # cause: max_length_padding
        labels = torch.tensor([example["labels"] for example in examples])
        return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}

    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            model=BertForSequenceClassification(tiny.bert()),
            args=tiny.training_arguments(folder, run.steps, 8),
            train_dataset=sentences(8 * run.steps, 24, 44),
            data_collator=collate,  # cause: max_length_padding
            callbacks=[tiny.RecordLoss(run)],
        )
        trainer.train()  # cause: max_length_padding


if __name__ == "__main__":
    common.main(teacher_with_grads, metric_forward, max_length_padding)
