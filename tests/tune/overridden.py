"""Runs small jobs under overrides, each in a forked child, and prints what they saw of their own settings.

It takes a folder and the JSON of the requests. A comment `# at: NAME` marks an edit's line.
"""

import copy
import gc
import json
import os
import random
import sys
import traceback
from pathlib import Path

import torch
import torch._dynamo
import torch.distributed as dist
import torch.distributed.fsdp
import torch.utils.checkpoint
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from tracekit_collectors.protocol.overrides import Overrides
from tracekit_collectors.tuning.install import install


class Augmented(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return index + random.random() + torch.rand(()).item(), get_worker_info() is not None


class OwnGenerator(Augmented):
    generator = random.Random(0)

    def __getitem__(self, index):
        return self.generator.random(), True


class Stream(IterableDataset):
    def __iter__(self):
        return iter([(float(index), get_worker_info() is not None) for index in range(4)])


def loads(dataset, workers=0):
    DataLoader(Augmented())  # It is never used.
    dataset = globals()[dataset]()
    shuffle = not isinstance(dataset, Stream)
    loader = DataLoader(dataset, 1, shuffle, None, None, workers)  # at: loader
    batches = [batch for _ in range(2) for batch in loader]
    return {"data": [data.item() for data, _ in batches], "in_worker": all(where for _, where in batches)}


def blocks():
    return nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)))


def train(model, microbatches=1, each=lambda: None, forward=lambda model, batch: model(batch)):
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)  # at: optimizer
    for _ in range(3):
        for _ in range(microbatches):
            forward(model, torch.ones(2, 4)).sum().backward()
            each()
        optimizer.step()  # at: step
    return optimizer


def host():
    torch.set_num_threads(2)  # at: threads
    torch.autograd.set_detect_anomaly(True)  # at: anomaly
    os.environ.setdefault("CUDA_LAUNCH_BLOCKING", "1")  # at: blocking
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "max_split_size_mb:64"
    names = ("CUDA_LAUNCH_BLOCKING", "PYTORCH_CUDA_ALLOC_CONF")
    return [torch.get_num_threads(), torch.is_anomaly_enabled(), *map(os.environ.get, names)]


def garbage():
    gc.freeze()  # This makes the collections cheap.
    frozen, full = gc.get_freeze_count(), []
    kept_alive = [[] for _ in range(5000)]
    gc.callbacks.append(lambda phase, info: full.append(phase == "start" and info["generation"] == 2))
    train(blocks(), each=lambda: gc.collect())  # at: collect
    return {"frozen": gc.get_freeze_count() - frozen > len(kept_alive) / 2, "collections": sum(full)}


def optimizes():
    group = train(blocks()).param_groups[0]
    return [group["fused"], group["foreach"]]


def computes():
    model, types = blocks(), []
    model[0].register_forward_hook(lambda *call: types.append(str(call[-1].dtype)))

    def forward(model, batch):
        return torch.utils.checkpoint.checkpoint(model, batch, use_reentrant=False)  # at: forward

    train(model, forward=forward)
    return types


def copies():
    model = blocks()
    train(model)
    average = copy.deepcopy(model)
    for parameter in average.parameters():
        nn.init.zeros_(parameter)
    return average(torch.ones(4)).tolist()


def compiles(by_itself):
    """Returns the options with which each graph reaches Inductor, whose own work is left out."""
    options = []

    def generate_code(inductor, graph, *_, **__):
        options.append(inductor.config)
        return graph.forward

    torch._TorchCompileInductorWrapper.__call__ = generate_code
    model = torch.compile(blocks()) if by_itself else blocks()  # at: compile
    train(model, forward=lambda model, batch: model(batch))  # at: compiled call
    return options


def allows_tf32():
    torch.cuda.is_initialized = lambda: True
    torch.backends.fp32_precision = "tf32"  # From now on, reading `allow_tf32` raises.
    train(blocks())


def ddp():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    model = nn.parallel.DistributedDataParallel(blocks(), find_unused_parameters=True)  # at: ddp
    reductions = []

    def reduce(_, bucket):
        reductions.append(bucket)
        done = torch.futures.Future()
        done.set_result(bucket.buffer())
        return done

    model.register_comm_hook(None, reduce)
    train(model, microbatches=3)
    return [
        model.find_unused_parameters,
        model.bucket_bytes_cap,
        model.gradient_as_bucket_view,
        len(reductions),
    ]


def fsdp2():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    model, mesh, seen = blocks(), init_device_mesh("cpu", (1,)), {"whole": [], "whole after forward": []}
    for module in (*model, model):
        torch.distributed.fsdp.fully_shard(module, mesh=mesh, reshard_after_forward=True)  # at: shard

    def note(when):
        seen[when].append(not hasattr(model[0].weight, "to_local"))

    def forward(model, batch):
        result = model(batch)
        note("whole after forward")
        return result

    train(model, microbatches=2, each=lambda: note("whole"), forward=forward)
    return seen | {"ahead": [len(unit._get_fsdp_state()._states_to_forward_prefetch) for unit in model]}


def main(folder, requests):
    torch.set_num_threads(1)
    for name, (job, arguments, values, same_draws) in requests.items():
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        try:
            install(Overrides(values, str(folder / f"{name}.effects"), same_draws).to_json())
            torch.manual_seed(0)
            (folder / f"{name}.json").write_text(json.dumps(globals()[job](*arguments)))
        except Exception:
            traceback.print_exc()
        os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
