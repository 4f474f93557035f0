"""Reported bugs in the preparation of batches, in miniature. cases.json links the reports."""

import common
import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from torch import nn
from torch.utils.data import DataLoader, Dataset


def tensor_from_arrays(run):
    """A vocoder's collater cuts a segment from each recording."""
    rng = np.random.default_rng(0)
    recordings = [rng.standard_normal(24000, dtype=np.float32) for _ in range(16 * run.steps)]

    def collate(batch):
        starts = rng.integers(4000, size=len(batch))
        segments = [audio[start : start + 19200] for audio, start in zip(batch, starts, strict=True)]
        if run.fixed:
            segments = np.array(segments)
        return torch.tensor(segments, dtype=torch.float).unsqueeze(1)  # cause: tensor_from_arrays

    layers = [nn.Conv1d(1, 64, 32, 32), nn.ReLU(), nn.Conv1d(64, 64, 5, padding=2), nn.ReLU()]
    model = nn.Sequential(*layers, nn.ConvTranspose1d(64, 1, 32, 32))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for audio in DataLoader(recordings, batch_size=16, collate_fn=collate):
        loss = F.l1_loss(model(audio), audio)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


class Windows(Dataset):
    def __init__(self, signal, metadata, precompute):
        self.signal, self.metadata = signal, metadata
        self.table = metadata[["target", "start", "stop"]].to_numpy() if precompute else None

    def __len__(self):
        return len(self.metadata)

    def __getitem__(self, index):
        if self.table is not None:
            target, start, stop = self.table[index]
        else:
            target = self.metadata.iloc[index]["target"]  # cause: iloc_per_sample
            start, stop = self.metadata.iloc[index][["start", "stop"]]  # cause: iloc_per_sample
        return self.signal[:, start:stop], int(target)


def iloc_per_sample(run):
    """Classifies windows of an EEG recording that a DataFrame describes."""
    rng = np.random.default_rng(0)
    starts = rng.integers(20000 - 256, size=128 * run.steps)
    metadata = pd.DataFrame({"target": starts % 4, "start": starts, "stop": starts + 256})
    data = Windows(rng.standard_normal((22, 20000), dtype=np.float32), metadata, precompute=run.fixed)
    layers = [nn.Conv1d(22, 40, 13), nn.ELU(), nn.AdaptiveAvgPool1d(4)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(160, 4))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for windows, targets in DataLoader(data, batch_size=128):
        loss = F.cross_entropy(model(windows), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


def get_vocab_in_loop(run):
    """Looks up each example's label token in a fast tokenizer's vocabulary."""
    words = [f"word{i}" for i in range(6000)]
    tokenizer = Tokenizer(WordLevel({word: i for i, word in enumerate(words)}, unk_token="word0"))
    vocabulary = tokenizer.get_vocab()
    embedding, head = nn.Embedding(6000, 64), nn.Linear(192, 8)
    gru = nn.GRU(64, 192, batch_first=True)
    optimizer = torch.optim.Adam(nn.ModuleList([embedding, gru, head]).parameters(), lr=1e-3)
    for _ in range(run.steps):
        ids = torch.randint(6000, (32, 48))
        tags = [words[i] for i in torch.randint(8, (32,)).tolist()]
        if run.fixed:
            labels = [vocabulary[tag] for tag in tags]
        else:
            labels = [tokenizer.get_vocab()[tag] for tag in tags]  # cause: get_vocab_in_loop
        states, _ = gru(embedding(ids))
        loss = F.cross_entropy(head(states.mean(1)), torch.tensor(labels))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


if __name__ == "__main__":
    common.main(tensor_from_arrays, iloc_per_sample, get_vocab_in_loop)
