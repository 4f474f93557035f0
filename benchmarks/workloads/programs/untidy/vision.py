"""A GAN with several faults."""

import gzip
import io
import tempfile
from pathlib import Path

import common
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

FAULTS = {"gan": ("loader", "detach", "preview", "snapshot")}


def conv(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.LeakyReLU(0.2))


class Photos(Dataset):
    def __init__(self, count, vectorised):
        self.pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
        self.vectorised = vectorised

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        photo = self.pixels[index]
        if self.vectorised:
            scaled = photo / 127.5 - 1
        else:
            scaled = np.array([[pixel / 127.5 - 1 for pixel in row] for row in photo])  # cause: gan.loader
        return torch.from_numpy(scaled).float().permute(2, 0, 1).contiguous()


def save_snapshot(model, path):
    buffer = io.BytesIO()
    torch.save(model.state_dict(), buffer)  # cause: gan.snapshot
    path.write_bytes(gzip.compress(buffer.getvalue()))  # cause: gan.snapshot


def gan(run):
    """A convolutional GAN that writes previews and snapshots."""
    generator = nn.Sequential(
        nn.Linear(16, 32 * 8 * 8),
        nn.Unflatten(1, (32, 8, 8)),
        nn.Upsample(scale_factor=2),
        conv(32, 96),
        conv(96, 96),
        nn.ConvTranspose2d(96, 3, 4, 2, 1),
        nn.Tanh(),
    )
    critic = nn.Sequential(conv(3, 16, 2), conv(16, 32, 2), nn.Flatten(), nn.Linear(32 * 8 * 8, 1))
    g_optimizer = torch.optim.Adam(generator.parameters(), lr=1e-4, betas=(0.5, 0.999))
    d_optimizer = torch.optim.Adam(critic.parameters(), lr=1e-4, betas=(0.5, 0.999))
    preview_noise = torch.randn(24, 16)
    loader = DataLoader(Photos(8 * run.steps, vectorised=run.fix("loader")), batch_size=8)
    with tempfile.TemporaryDirectory() as folder:
        for step, real in enumerate(loader):
            fake = generator(torch.randn(8, 16))  # cause: gan.detach
            fake_score = critic(fake.detach() if run.fix("detach") else fake)  # cause: gan.detach
            d_loss = F.softplus(-critic(real)).mean() + F.softplus(fake_score).mean()
            d_optimizer.zero_grad()
            d_loss.backward(retain_graph=not run.fix("detach"))  # cause: gan.detach
            d_optimizer.step()

            g_loss = F.softplus(-critic(fake)).mean()
            g_optimizer.zero_grad()
            g_loss.backward(inputs=list(generator.parameters()))
            g_optimizer.step()

            report = step % 500 == 0
            if report or not run.fix("preview"):
                with torch.no_grad():
                    preview = generator(preview_noise)  # cause: gan.preview
            if report:
                np.save(Path(folder, f"preview-{step}.npy"), preview.numpy())
            if report or not run.fix("snapshot"):
                save_snapshot(generator, Path(folder, "generator.pt.gz"))  # cause: gan.snapshot
            run.record(d_loss.item() + g_loss.item())


if __name__ == "__main__":
    common.main(gan, faults=FAULTS)
