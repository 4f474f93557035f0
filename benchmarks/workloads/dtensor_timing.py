"""Times, with no profiler, what DTensor adds to a step of examples/dispatch_bound.py.

That example's DTensor operations are Adam's updates of its sharded layers. This makes the same updates on
DTensors and on plain tensors of the shards' size, in turn, and prints the median difference in microseconds.
"""

import argparse
import time
from statistics import median

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.experimental import implicit_replication

WARMUP, REPEATS = 3, 20


def adam(tensors):
    parameters = [nn.Parameter(tensor) for tensor in tensors]
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    return torch.optim.Adam(parameters, foreach=False)


def step_us(optimizer):
    start = time.perf_counter_ns()
    with implicit_replication():
        optimizer.step()
    return (time.perf_counter_ns() - start) / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, required=True, help="of the example, which shards every other")
    parser.add_argument("--width", type=int, required=True)
    args = parser.parse_args()
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = nn.Sequential(*(nn.Linear(args.width, args.width) for _ in range(0, args.layers, 2)))
    sharded = [distribute_tensor(parameter.detach(), mesh, [Shard(0)]) for parameter in model.parameters()]
    plain, distributed = adam(tensor.to_local().clone() for tensor in sharded), adam(sharded)
    extra = [step_us(distributed) - step_us(plain) for _ in range(WARMUP + REPEATS)]
    if dist.get_rank() == 0:
        print(median(extra[WARMUP:]))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
