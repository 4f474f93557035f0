"""Distil a text classifier into a smaller one. It trains well, and keeps its device busy.

python examples/distill.py

It has two common mistakes that look fine on a timeline: the teacher runs with gradients, and every text is
padded to the longest length that the model takes.
"""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader

VOCABULARY, MAX_LENGTH, CLASSES, PAD = 1000, 64, 8, 0


class Classifier(nn.Module):
    def __init__(self, width, layers):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width, padding_idx=PAD)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        hidden = self.encoder(hidden, src_key_padding_mask=tokens == PAD)
        return self.head(hidden[:, 0])


class Teacher(Classifier):
    def __init__(self):
        super().__init__(width=192, layers=3)


class Student(Classifier):
    def __init__(self):
        super().__init__(width=96, layers=2)


def random_texts(count):
    return [torch.randint(1, VOCABULARY, (length,)) for length in torch.randint(16, 41, (count,)).tolist()]


def collate(texts):
    return torch.stack([nn.functional.pad(text, (0, MAX_LENGTH - len(text)), value=PAD) for text in texts])


@torch.no_grad()
def agreement(student, teacher, loader):
    student.eval()
    same = [student(tokens).argmax(-1) == teacher(tokens).argmax(-1) for tokens in loader]
    student.train()
    return torch.cat(same).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--batch", type=int, default=16)
    args = parser.parse_args()
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    def loader_of(batches):
        texts = random_texts(batches * args.batch)
        return DataLoader(texts, args.batch, collate_fn=lambda some: collate(some).to(device))

    training, held_out = loader_of(args.steps), loader_of(2)
    teacher = Teacher().to(device).eval()
    student = Student().to(device)
    optimizer = torch.optim.AdamW(student.parameters(), lr=1e-3)

    for step, tokens in enumerate(training, start=1):
        targets = teacher(tokens).softmax(-1)
        loss = nn.functional.cross_entropy(student(tokens), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 20 == 0:
            print(f"step {step}: agrees with the teacher on {agreement(student, teacher, held_out):.0%}")


if __name__ == "__main__":
    main()
