"""Jobs whose memory can be worked out by hand."""

import os

import torch
from parallel import ranks
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH, INNER, LAYERS = 64, 256, 4


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, INNER, bias=False), nn.Linear(INNER, WIDTH, bias=False)

    def forward(self, x):
        wide = self.up(x).relu()  # wide
        return self.down(wide).sin()


class Net(nn.Module):
    def __init__(self, recompute):
        super().__init__()
        self.layers, self.recompute = nn.ModuleList(Layer() for _ in range(LAYERS)), recompute

    def forward(self, x):
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if self.recompute else layer(x)
        return x


def train(batch, recompute=False, parallel="", closure=False):
    model = Net(recompute)
    if parallel == "fsdp2":
        from torch.distributed.fsdp import fully_shard

        for unit in (*model.layers, model):
            fully_shard(unit)
    elif parallel:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters())

    def passes():
        optimizer.zero_grad()
        model(torch.randn(batch, WIDTH)).sum().backward()

    for _ in range(9):
        optimizer.step(passes if closure else passes())


def on_two_ranks(**arguments):
    ranks(2, train, **arguments)


def outlived():
    """A child and an annotation both begin in the inspected steps, and last beyond them."""
    model = Net(recompute=False)
    optimizer, annotation = torch.optim.Adam(model.parameters()), torch.profiler.record_function("epoch")
    for step in range(9):
        if step == 6:
            annotation.__enter__()
            if not (child := os.fork()):
                os._exit(int(torch.autograd._profiler_enabled()))
            print(torch.autograd._profiler_enabled(), os.waitpid(child, 0)[1])
        model(torch.randn(4, WIDTH)).sum().backward()
        optimizer.step()
    print(torch.autograd._profiler_enabled())
    with torch.profiler.profile():
        annotation.__exit__(None, None, None)
