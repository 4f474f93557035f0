"""DDP with its optimizer state sharded by ZeRO, beside plain DDP.

torchrun --standalone --nproc-per-node 2 examples/zero.py
torchrun --standalone --nproc-per-node 2 examples/zero.py --mode ddp
torchrun --standalone --nproc-per-node 2 examples/zero.py --mode forward-backward    # no optimizer
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mode", choices=["zero", "ddp", "forward-backward"], default="zero")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--batch", type=int, default=512)
    return parser.parse_args()


def main():
    args = parse_args()
    cuda = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    torch.manual_seed(0)

    blocks = [nn.Sequential(nn.Linear(args.width, args.width), nn.GELU()) for _ in range(args.layers)]
    model = DistributedDataParallel(nn.Sequential(*blocks).to(device))
    optimizer = None
    if args.mode == "zero":
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=1e-3)
    elif args.mode == "ddp":
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    torch.manual_seed(1 + dist.get_rank())
    for _ in range(args.steps):
        x = torch.randn(args.batch, args.width, device=device)
        loss = nn.functional.mse_loss(model(x), x)
        loss.backward()
        if optimizer:
            optimizer.step()
        model.zero_grad()

    if dist.get_rank() == 0:
        states = getattr(optimizer, "optim", optimizer).state.values() if optimizer else []
        size = sum(tensor.nbytes for state in states for tensor in state.values())
        print(f"final loss {loss.item():.6f}, optimizer state on rank 0: {size / 1e6:.2f} MB")
    del model  # gloo can deadlock if DDP outlives its process group
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
