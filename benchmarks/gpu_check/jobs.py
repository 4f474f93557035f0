"""The training jobs of the check. They know nothing of tracekit.

    python jobs.py WORK_FOLDER LABEL BACKEND JOB...

Each job writes its losses and its own step time to WORK_FOLDER/JOB.LABEL.RANK.json. A job is a generator
that makes one update for each loss that it yields. The first launch sizes the batch to the device.
BACKEND is for a launch of several ranks: with nccl each has a GPU of its own, and with gloo they share one.
"""

import json
import os
import sys
import time
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

CUDA = torch.cuda.is_available()
STEPS = 32
FIRST_TIMED_STEP = 10  # By then the jobs have compiled, and loader workers have used up their head start.
BEFORE_THE_WINDOW = (5, 11)  # The steps between these are timed apart, as `collect` times them too.
STEP_MS = 20 if CUDA else 10  # what a healthy step should take; each fault adds at least half as much
WIDTH = 2048 if CUDA else 256
LAYERS = 4
SMALL_TENSORS = 8000 if CUDA else 4000
UPLOAD_BYTES = 256 << 20

kept_alive = []  # as a trainer's attributes are when SystemExit skips its clean-up


class Task:
    """A small regression, with its batch on the device."""

    def __init__(self, batch_size, device="cuda" if CUDA else "cpu"):
        torch.manual_seed(0)
        blocks = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(LAYERS)]
        self.model = nn.Sequential(*blocks).to(device)
        torch.manual_seed(1 + dist.get_rank())
        self.inputs, self.targets = torch.randn(2, batch_size, WIDTH, device=device)

    def make_optimizer(self):
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)
        return self

    def backward(self):
        loss = nn.functional.mse_loss(self.model(self.inputs), self.targets)
        loss.backward()
        return loss.detach().clone()

    def update(self):
        self.optimizer.zero_grad()
        loss = self.backward()
        self.optimizer.step()
        return loss

    def train(self):
        self.make_optimizer()
        while True:
            yield self.update()


def ddp(batch_size):
    task = Task(batch_size)
    task.model = nn.parallel.DistributedDataParallel(task.model)
    return task.train()


def late_rank(batch_size, fixed=False):
    is_late = dist.get_rank() == 1 and not fixed
    updates = ddp(batch_size)
    while True:
        if is_late:
            time.sleep(3 * STEP_MS / 1000)
        yield next(updates)


def fsdp2(batch_size):
    from torch.distributed.device_mesh import init_device_mesh

    try:
        from torch.distributed.fsdp import fully_shard
    except ImportError:  # before torch 2.6
        from torch.distributed._composable.fsdp import fully_shard

    task = Task(batch_size)
    mesh = init_device_mesh("cuda" if CUDA else "cpu", (dist.get_world_size(),))
    for module in (*task.model, task.model):
        fully_shard(module, mesh=mesh)
    return task.train()


def compiled(batch_size):
    """On a GPU, Inductor replays the forward and the backward pass as CUDA graphs."""
    task = Task(batch_size)
    settings = {"mode": "reduce-overhead"} if CUDA else {"backend": "aot_eager"}
    task.model = torch.compile(task.model, **settings)
    return task.train()


def whole_graph(batch_size):
    """Both passes and an all-reduce in one CUDA graph, with an eager optimizer, as torchtitan does it."""
    task = Task(batch_size).make_optimizer()

    def passes():
        loss = task.backward()
        for parameter in task.model.parameters():
            dist.all_reduce(parameter.grad)
        return loss

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    for _ in range(3):  # A capture needs a warm-up away from the default stream.
        with torch.cuda.stream(side):
            task.optimizer.zero_grad()
            loss = passes()
            task.optimizer.step()
        torch.cuda.synchronize()
        yield loss
    task.optimizer.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # NCCL's watchdog queries events.
        loss = passes()
    kept_alive.append(graph)
    while True:
        graph.replay()
        result = loss.clone()
        task.optimizer.step()
        yield result


def without_set_device(batch_size):
    return Task(batch_size, device=f"cuda:{torch.cuda.device_count() - 1}").train()


class SlowDataset(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS + 1

    def __getitem__(self, index):
        time.sleep(3 * STEP_MS / 1000)
        return index


def slow_loader(batch_size, fixed=False):
    task = Task(batch_size).make_optimizer()
    for _ in torch.utils.data.DataLoader(SlowDataset(), batch_size=None, num_workers=4 if fixed else 0):
        yield task.update()


def item_in_loop(batch_size, fixed=False):
    """The CPU's many small operators hide behind the GPU's work, unless the CPU waits for each loss."""
    task = Task(batch_size).make_optimizer()
    counts = torch.zeros(8)
    repeats = int(0.6 * STEP_MS / 1000 / seconds_of(lambda: counts.add_(1), repeats=2000))
    while True:
        loss = task.update()
        if not fixed:
            loss.item()
        for _ in range(repeats):
            counts.add_(1)
        yield loss


def small_launches(batch_size, fixed=False):
    task = Task(batch_size).make_optimizer()
    averages = torch.ones(SMALL_TENSORS, 4, device=task.inputs.device)
    pieces = [averages] if fixed else averages.unbind()
    while True:
        for piece in pieces:
            piece.mul_(0.99)
        yield task.update()


def pageable_uploads(batch_size, fixed=False):
    task = Task(batch_size).make_optimizer()
    on_host = torch.ones(UPLOAD_BYTES, dtype=torch.uint8, pin_memory=fixed)
    on_device = torch.empty_like(on_host, device="cuda")
    main = torch.cuda.current_stream()
    uploading = torch.cuda.Stream() if fixed else main
    while True:
        main.wait_stream(uploading)  # This step's data has arrived; the next step's may set out.
        uploading.wait_stream(main)
        with torch.cuda.stream(uploading):
            on_device.copy_(on_host, non_blocking=fixed)
        yield task.update()


def gpus_with_context():
    return [gpu for gpu in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(gpu)]


def synchronize():
    for gpu in gpus_with_context():
        torch.cuda.synchronize(gpu)


def seconds_of(work, repeats):
    for _ in range(3):
        work()
    synchronize()
    began = time.perf_counter()
    for _ in range(repeats):
        work()
    synchronize()
    return (time.perf_counter() - began) / repeats


def describe_machine():
    trial_size = 2048 if CUDA else 128
    trial_ms = 1000 * seconds_of(Task(trial_size).make_optimizer().update, repeats=10)
    machine = {
        "batch_size": 64 * max(round(trial_size * STEP_MS / trial_ms / 64), 1),
        "gpus": torch.cuda.device_count(),
        "device": torch.cuda.get_device_name() if CUDA else "CPU",
        "torch": torch.__version__,
    }
    if CUDA:
        machine["CUDA"] = torch.version.cuda or f"ROCm {torch.version.hip}"
        machine["NCCL"] = ".".join(map(str, torch.cuda.nccl.version()))
    return machine


def run(name, batch_size, result_path):
    fault, _, variant = name.partition("+")
    updates = globals()[fault](batch_size, **({variant: True} if variant else {}))
    losses, result, began = [], {}, {}
    try:
        for step in range(STEPS):
            if step in (FIRST_TIMED_STEP, *BEFORE_THE_WINDOW):
                synchronize()
                began[step] = time.perf_counter()
            with torch.profiler.record_function(f"iteration {step}"):
                pass
            losses.append(next(updates))
        synchronize()
        result["step_us"] = 1e6 * (time.perf_counter() - began[FIRST_TIMED_STEP]) / (STEPS - FIRST_TIMED_STEP)
        kept_alive.clear()
    finally:  # also when `collect --stop` ends the job
        result["losses"] = [loss.item().hex() for loss in losses]
        first, last = BEFORE_THE_WINDOW
        if last in began:
            result["early_step_us"] = 1e6 * (began[last] - began[first]) / (last - first)
        result["contexts"] = gpus_with_context()
        result_path.write_text(json.dumps(result))
    updates.close()


def main():
    work, label, backend, *names = Path(sys.argv[1]), *sys.argv[2:]
    torch.set_num_threads(1)
    if "RANK" in os.environ:
        if backend == "nccl":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group(backend)
    else:
        backend = "nccl" if CUDA and names != ["without_set_device"] else "gloo"
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    machine = work / "machine.json"
    if dist.get_rank() == 0 and not machine.exists():
        machine.write_text(json.dumps(describe_machine()))
    if dist.get_world_size() > 1:
        dist.barrier()
    failed = False
    for name in names:
        try:
            batch_size = json.loads(machine.read_text())["batch_size"]
            run(name, batch_size, work / f"{name}.{label}.{dist.get_rank()}.json")
        except Exception:
            traceback.print_exc()
            failed = True
    dist.destroy_process_group()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
