"""Pipeline x tensor x FSDP parallelism on one device mesh, with a distributed checkpoint.

torchrun --standalone --nproc-per-node 2 examples/pipeline.py --schedule GPipe 1F1B
torchrun --standalone --nproc-per-node 8 examples/pipeline.py --dp 2 --tp 2 --dtype bf16
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed import pipelining
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

STAGES_PER_RANK = {"GPipe": 1, "1F1B": 1, "Interleaved1F1B": 2, "LoopedBFS": 2, "InterleavedZeroBubble": 2}
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--schedule", nargs="+", choices=STAGES_PER_RANK, default=["1F1B"], help="run in turn"
    )
    parser.add_argument("--dp", type=int, default=1, help="FSDP degree")
    parser.add_argument("--tp", type=int, default=1, help="tensor-parallel degree; the other ranks pipeline")
    parser.add_argument("--dtype", choices=DTYPES, default="fp32")
    parser.add_argument("--steps", type=int, default=10, help="for each schedule")
    parser.add_argument("--microbatches", type=int, default=4)
    parser.add_argument("--batch", type=int, default=128, help="rows in a microbatch")
    parser.add_argument("--blocks", type=int, default=1, help="in each stage")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--checkpoint", type=Path, help="folder to save to (default: a temporary one)")
    return parser.parse_args()


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


def build_stage(args, mesh, index, count, device):
    torch.manual_seed(index)
    dtype = DTYPES[args.dtype]
    module = nn.Sequential(*(Block(args.width) for _ in range(args.blocks))).to(device)
    if args.tp > 1:
        for block in module:
            parallelize_module(block, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    if args.dp > 1:
        policy = MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32)
        for unit in [*module, module]:
            fully_shard(unit, mesh=mesh["dp"], mp_policy=policy, reshard_after_forward=False)
    else:
        module.to(dtype)
    return pipelining.PipelineStage(module, index, count, device, group=mesh["pp"].get_group())


def train(name, args, mesh, device, folder):
    depth = mesh["pp"].size()
    count = depth * STAGES_PER_RANK[name]
    stages = [
        build_stage(args, mesh, i, count, device) for i in range(mesh["pp"].get_local_rank(), count, depth)
    ]
    optimizers = [torch.optim.AdamW(stage.submod.parameters(), lr=1e-4) for stage in stages]
    schedule = getattr(pipelining, f"Schedule{name}")(
        stages if len(stages) > 1 else stages[0], args.microbatches, loss_fn=nn.functional.mse_loss
    )

    torch.manual_seed(mesh["dp"].get_local_rank())
    x = torch.randn(args.microbatches * args.batch, args.width, device=device, dtype=DTYPES[args.dtype])
    target = x.flip(1)
    for _ in range(args.steps):
        losses = []
        if stages[0].is_first:
            schedule.step(x)
        elif stages[-1].is_last:
            schedule.step(target=target, losses=losses)
        else:
            schedule.step()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    dcp.save({f"stage{s.stage_index}": s.submod.state_dict() for s in stages}, checkpoint_id=folder / name)
    if dist.get_rank() == dist.get_world_size() - 1:
        print(f"{name}: final loss {torch.stack(losses).mean().item():.6f}")


def main():
    args = parse_args()
    cuda = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    depth, rest = divmod(dist.get_world_size(), args.dp * args.tp)
    if rest or depth < 2:
        raise SystemExit("the number of ranks must be dp x tp x a pipeline depth of 2 or more")
    mesh = init_device_mesh(device.type, (args.dp, depth, args.tp), mesh_dim_names=("dp", "pp", "tp"))

    folder = [args.checkpoint or Path(tempfile.mkdtemp()) if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(folder)
    for name in args.schedule:
        train(name, args, mesh, device, folder[0])

    dist.barrier()
    if dist.get_rank() == 0 and not args.checkpoint:
        shutil.rmtree(folder[0])
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
