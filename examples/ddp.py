"""Train a small classifier with DistributedDataParallel on synthetic data, and save a checkpoint.

torchrun --standalone --nproc-per-node 2 examples/ddp.py
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--batch", type=int, default=512)
    parser.add_argument("--checkpoint", type=Path, help="file to save to (default: a temporary one)")
    parser.add_argument("--save-every", type=int, default=0, help="steps between saves (default: at the end)")
    parser.add_argument("--slow-rank", type=int, help="make this rank a straggler")
    parser.add_argument("--slow-ms", type=float, default=50, help="how long it stalls in each step")
    return parser.parse_args()


def main():
    args = parse_args()
    cuda = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)

    inputs = torch.randn(args.steps * dist.get_world_size(), args.batch, args.width)
    batches = TensorDataset(inputs, inputs[..., :10].argmax(dim=-1))
    loader = DataLoader(batches, batch_size=None, sampler=DistributedSampler(batches), pin_memory=cuda)
    blocks = [nn.Sequential(nn.Linear(args.width, args.width), nn.ReLU()) for _ in range(args.layers)]
    model = DistributedDataParallel(nn.Sequential(*blocks, nn.Linear(args.width, 10)).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    with tempfile.TemporaryDirectory() as scratch:
        for step, (x, y) in enumerate(loader, start=1):
            if rank == args.slow_rank:
                with torch.profiler.record_function("augment_batch"):
                    time.sleep(args.slow_ms / 1000)
            x, y = x.to(device, non_blocking=True), y.to(device, non_blocking=True)
            loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if rank == 0 and step % (args.save_every or args.steps) == 0:
                state = {"model": model.module.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save(state, args.checkpoint or Path(scratch, "checkpoint.pt"))

    if rank == 0:
        print(f"final loss {loss.item():.6f}")
    del model  # gloo can deadlock if DDP outlives its process group
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
