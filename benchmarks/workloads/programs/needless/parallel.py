"""Data-parallel jobs: torchrun --nproc-per-node 2 parallel.py JOB."""

import common
import tiny
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset
from transformers import GPT2LMHeadModel


def mean_over_ranks(loss):
    total = loss.detach().clone()
    dist.all_reduce(total)
    return total.item() / dist.get_world_size()


def no_sampler(run):
    """A convolutional classifier that sees 48 different images in a step."""
    dist.init_process_group("gloo")
    data = TensorDataset(torch.randn(48 * run.steps, 3, 24, 24), torch.randint(10, (48 * run.steps,)))
    if run.fixed:
        sampler = DistributedSampler(data, shuffle=False)
        loader = DataLoader(data, batch_size=48 // dist.get_world_size(), sampler=sampler)
    else:
        loader = DataLoader(data, batch_size=48)  # cause: no_sampler
    layers = [nn.Conv2d(3, 48, 3), nn.ReLU(), nn.Conv2d(48, 64, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    model = DistributedDataParallel(nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 10)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for images, labels in loader:  # cause: no_sampler
        loss = F.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(mean_over_ranks(loss))


class TokenStream(IterableDataset):
    def __init__(self, shard, shards):
        self.shard, self.shards = shard, shards

    def __iter__(self):
        generator = torch.Generator().manual_seed(1234)  # cause: unsharded_stream
        while True:
            documents = torch.randint(3, tiny.VOCAB, (self.shards, 64), generator=generator)
            yield documents[self.shard]  # cause: unsharded_stream


def unsharded_stream(run):
    """Pre-trains GPT-2 on a stream, twelve different documents in a step."""
    dist.init_process_group("gloo")
    shard, shards = (dist.get_rank(), dist.get_world_size()) if run.fixed else (0, 1)
    loader = DataLoader(TokenStream(shard, shards), batch_size=12 // shards)  # cause: unsharded_stream
    model = DistributedDataParallel(GPT2LMHeadModel(tiny.gpt2()))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for _, ids in zip(range(run.steps), loader, strict=False):  # cause: unsharded_stream
        loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(mean_over_ranks(loss))


if __name__ == "__main__":
    common.main(no_sampler, unsharded_stream)
