"""Reported bugs in models and their updates, in miniature. cases.json links the reports."""

import common
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import pack_padded_sequence


def anomaly_left_on(run):
    """A small radiance field, rendered in chunks of rays."""
    torch.autograd.set_detect_anomaly(not run.fixed)  # cause: anomaly_left_on
    hidden = [layer for _ in range(6) for layer in (nn.Linear(64, 64), nn.ReLU())]
    field = nn.Sequential(nn.Linear(36, 64), nn.ReLU(), *hidden, nn.Linear(64, 4))
    optimizer = torch.optim.Adam(field.parameters(), lr=5e-4)
    depths, frequencies = torch.linspace(0, 1, 32)[:, None], 2.0 ** torch.arange(6)

    def render(directions):
        angles = ((directions[:, None] * depths)[..., None] * frequencies).flatten(2)
        raw = field(torch.cat([angles.sin(), angles.cos()], dim=-1))
        density = F.softplus(raw[..., 3]) / 32
        weights = (1 - torch.exp(-density)) * torch.exp(density - density.cumsum(1))
        return (weights[..., None] * raw[..., :3].sigmoid()).sum(1)

    for _ in range(run.steps):
        directions = F.normalize(torch.randn(384, 3), dim=-1)
        loss = F.mse_loss(torch.cat([render(chunk) for chunk in directions.split(96)]), directions.abs())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


def dense_embedding(run):
    """A text classifier with a large vocabulary."""
    embedding = nn.Embedding(200_000, 100, sparse=run.fixed)  # cause: dense_embedding
    encoder = nn.Sequential(nn.Conv1d(100, 256, 5), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Flatten())
    head = nn.Linear(256, 5)
    optimizer = torch.optim.SGD(nn.ModuleList([embedding, encoder, head]).parameters(), lr=0.01)
    for _ in range(run.steps):
        words, labels = torch.randint(200_000, (32, 48)), torch.randint(5, (32,))
        vectors = embedding(words)  # cause: dense_embedding
        loss = F.cross_entropy(head(encoder(vectors.mT)), labels)
        optimizer.zero_grad()
        loss.backward()  # cause: dense_embedding
        optimizer.step()  # cause: dense_embedding
        run.record(loss.item())


def packed_lstm(run):
    """Classifies long sequences of unequal length by an LSTM's last state."""
    lstm, head = nn.LSTM(32, 64, batch_first=True), nn.Linear(64, 3)
    optimizer = torch.optim.Adam([*lstm.parameters(), *head.parameters()], lr=1e-3)
    for _ in range(run.steps):
        series, labels = torch.randn(16, 120, 32), torch.randint(3, (16,))
        lengths = torch.randint(96, 121, (16,)).sort(descending=True).values
        if run.fixed:
            last = lstm(series)[0][torch.arange(16), lengths - 1]
        else:
            packed = pack_padded_sequence(series, lengths, batch_first=True)  # cause: packed_lstm
            last = lstm(packed)[1][0][-1]  # cause: packed_lstm
        loss = F.cross_entropy(head(last), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


class MultiplicativeUpdates(torch.optim.Optimizer):
    """Lee and Seung's rule for non-negative matrix factorisation."""

    def __init__(self, left, right, data):
        super().__init__([left, right], {})
        self.data = data

    def step(self):
        left, right = self.param_groups[0]["params"]
        left.mul_(self.data @ right.T / (left @ (right @ right.T) + 1e-9))  # cause: denormal_factors
        right.mul_(left.T @ self.data / (left.T @ left @ right + 1e-9))  # cause: denormal_factors


def denormal_factors(run):
    """Resumes a factorisation late in its run, when a few entries have decayed to almost zero."""
    data = torch.rand(2048, 1024)
    left, right = 0.18 * torch.rand(2048, 64), 0.18 * torch.rand(64, 1024)
    for factor in (left, right):
        factor[torch.rand(factor.shape) < 0.01] = 1e-40
    torch.set_flush_denormal(run.fixed)  # cause: denormal_factors
    optimizer = MultiplicativeUpdates(left, right, data)
    for _ in range(run.steps):
        optimizer.step()  # cause: denormal_factors
        loss = F.mse_loss(left @ right, data)  # cause: denormal_factors
        run.record(loss.item())


class LowRank(nn.Module):
    def __init__(self, width, rank=8):
        super().__init__()
        self.down = nn.Parameter(torch.randn(rank, width) / width**0.5)
        self.up = nn.Parameter(torch.zeros(width, rank))

    def forward(self, weight):
        return weight + self.up @ self.down  # cause: lora_full_weight


class AdaptedLinear(nn.Module):
    def __init__(self, width, factored):
        super().__init__()
        self.base = nn.Linear(width, width).requires_grad_(False)
        adapter = LowRank(width)
        self.adapter = adapter if factored else None
        if not factored:
            parametrize.register_parametrization(self.base, "weight", adapter)  # cause: lora_full_weight

    def forward(self, x):
        if self.adapter is None:
            return self.base(x)  # cause: lora_full_weight
        return self.base(x) + x @ self.adapter.down.T @ self.adapter.up.T


def lora_full_weight(run):
    """LoRA written as a parametrization of frozen linear layers."""
    layers = [layer for _ in range(6) for layer in (AdaptedLinear(1024, run.fixed), nn.LayerNorm(1024))]
    model = nn.Sequential(*layers)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-4)
    for _ in range(run.steps):
        latents = torch.randn(96, 1024)
        loss = F.mse_loss(model(latents + 0.3 * torch.randn_like(latents)), latents)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


if __name__ == "__main__":
    common.main(anomaly_left_on, dense_embedding, packed_lstm, denormal_factors, lora_full_weight)
