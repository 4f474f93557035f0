"""A model whose time goes to dispatch: many small layers, alternately sharded and replicated.

python examples/dispatch_bound.py
python examples/dispatch_bound.py --ranks 4 --layers 3000 --width 512    # full size, for GPUs
"""

import argparse
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.distributed._composable.replicate import replicate
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.experimental import implicit_replication


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--foreach", action="store_true", help="update all parameters in a few calls")
    return parser.parse_args()


def train(rank, args, rendezvous):
    cuda = torch.cuda.is_available()
    device = torch.device(f"cuda:{rank}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    torch.set_num_threads(1)
    dist.init_process_group("nccl" if cuda else "gloo", rendezvous, rank=rank, world_size=args.ranks)
    mesh = init_device_mesh(device.type, (args.ranks,))
    torch.manual_seed(0)

    model = nn.Sequential(*(nn.Linear(args.width, args.width, device=device) for _ in range(args.layers)))
    for layer in model[0::2]:
        fully_shard(layer, mesh=mesh, reshard_after_forward=True)
    for layer in model[1::2]:
        replicate(layer)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, foreach=args.foreach)

    torch.manual_seed(1 + rank)
    for _ in range(args.steps):
        loss = model(torch.randn(args.batch, args.width, device=device)).square().mean()
        loss.backward()
        with implicit_replication():  # the optimizer holds both DTensors and plain tensors
            optimizer.step()
        optimizer.zero_grad()

    if rank == 0:
        print(f"final loss {loss.item():.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    args = parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        mp.spawn(train, args=(args, f"file://{scratch}/rendezvous"), nprocs=args.ranks)
