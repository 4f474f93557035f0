"""Jobs on two ranks: torchrun --nproc-per-node 2 parallel.py JOB."""

import common
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class FeedForward(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 6 * width), nn.Linear(6 * width, width)

    def forward(self, x):
        return x + self.down(F.gelu(self.up(x)))


def tensor_parallel(run):
    """Both ranks need the same batch, because each holds half of every layer."""
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = nn.Sequential(FeedForward(256), FeedForward(256))
    for block in model:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for _ in range(run.steps):
        signal = torch.randn(512, 256)
        loss = F.mse_loss(model(signal), signal.roll(1, dims=1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


def sharded_same_labels(run):
    """The ranks share a seed, weights and even the labels of a step, but their images differ."""
    dist.init_process_group("gloo")
    world = dist.get_world_size()
    count = 32 * world * run.steps
    data = TensorDataset(torch.randn(count, 3, 24, 24), torch.arange(count) // world % 10)
    loader = DataLoader(data, batch_size=32, sampler=DistributedSampler(data, shuffle=False))
    layers = [nn.Conv2d(3, 48, 3), nn.ReLU(), nn.Conv2d(48, 64, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    model = DistributedDataParallel(nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 10)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for images, labels in loader:
        loss = F.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


if __name__ == "__main__":
    common.main(tensor_parallel, sharded_same_labels)
