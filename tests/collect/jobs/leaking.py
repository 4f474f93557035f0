"""Jobs that keep memory or run out of it. A comment `# keeps: NAME` marks the line that is to blame."""

import collections
import contextlib
import functools
import gc
import os
import re
import resource
import signal
import sys
import time
import types
import weakref
from pathlib import Path

import torch
from loops import loss_of, network, sgd

MIB = 2**20
# As c10/cuda/CUDACachingAllocator.cpp words it.
CUDA_MESSAGE = (
    "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 3 has a total capacity of 79.11 GiB of which 512.00 "
    "MiB is free. Including non-PyTorch memory, this process has 78.60 GiB memory in use. Of the allocated "
    "memory {used} is allocated by PyTorch, and {unused} is reserved by PyTorch but unallocated. If reserved "
    "but unallocated memory is large try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid "
    "fragmentation. secret-token"
)


def uncaught(job):
    """Leaves an exception where Python leaves one that nothing catches."""

    @functools.wraps(job)
    def run(**arguments):
        try:
            job(**arguments)
        except Exception as error:
            sys.last_value = error
            raise

    return run


def limit(room_mib):
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + room_mib * MIB, resource.RLIM_INFINITY))


def steps(model, count):
    """Each step has a reading of its own, however fast or slow the machine is."""
    if watch := sys.modules.get("tracekit_collectors.recording.growth.watch"):
        watch.LONGEST_SECONDS = 0.0
    optimizer = sgd(model)
    for step in range(count):
        loss = loss_of(model)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield step, loss


def block(mib):
    return torch.ones(mib * MIB // 4)  # keeps: block


class Smoothed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(MIB // 2))
        self.mean = torch.zeros(())

    def forward(self):
        self.mean = 0.9 * self.mean + (2 * self.weight).square().mean()  # keeps: statistic


def note(history, name, value):
    history[name].append(value)  # keeps: objects


@uncaught
def leaking(kind, count=40):
    """Each step keeps 2 MiB."""
    outputs, smoothed, history = [], Smoothed(), collections.defaultdict(list)
    recent = collections.deque(maxlen=1000)
    for _, loss in steps(network(), count):
        print(loss.item().hex())
        if kind == "outputs":
            outputs.append(block(2))  # keeps: outputs
        elif kind == "statistic":
            smoothed()
        elif kind == "objects":
            note(history, "texts", os.urandom(2 * MIB))
        elif kind == "bounded":
            recent.append(block(2))


def keeping_nothing(kind):
    """Prints whether a tensor of the first step, which ends with a census, outlives its variable."""
    gc.disable()
    model = network()
    optimizer = sgd(model)

    def step():
        logits = block(1)
        loss_of(model).backward()
        optimizer.step()
        return weakref.ref(logits)

    if kind == "returned":
        reference = step()
    else:
        model.eval()
        vars(model)
        logits = block(1)
        reference = weakref.ref(logits)
        step()
        del logits
    print("freed" if reference() is None else "kept")


def keyed_by_data():
    by_customer = {"".join(["ali", "ce"]): [], "all": []}
    for _ in steps(network(), 14):
        by_customer["all"].append(block(1))
        next(iter(by_customer.values())).append(block(1))


@uncaught
def leaking_until_full():
    kept = []
    for step, _ in steps(network(), 200):
        if step == 2:  # By now our threads have their stacks.
            limit(200)
        kept.append(block(8))  # keeps: until_full


@uncaught
def evaluating_with_graphs():
    model, weight = network(), torch.nn.Parameter(block(4))
    for _ in steps(model, 3):
        pass
    limit(200)
    total = 0
    for _ in range(1000):
        total += (2 * weight).square().sum()  # keeps: evaluation


@uncaught
def too_large(is_caught=False):
    weights = torch.nn.Linear(4096, 4096, bias=False)
    limit(500)
    with contextlib.suppress(*[RuntimeError] * is_caught):
        block(1024)
    for _ in steps(network(), 3):
        pass
    raise KeyError(weights)


class Squared(torch.nn.Module):
    def forward(self):
        return block(100) * block(100)


@uncaught
def with_temporaries():
    """The third tensor of the line does not fit, and the first two are gone when the job hears of it."""
    limit(250)
    Squared()()


@uncaught
def failing_in_the_handler():
    try:
        block(2**30)
    except RuntimeError:
        for _ in steps(network(), 3):
            pass
        {}["missing"]


@uncaught
def on_a_pretended_gpu(used, unused):
    for _ in steps(network(), 2):
        pass
    raise torch.OutOfMemoryError(CUDA_MESSAGE.format(used=used, unused=unused))


def gauge_of_a_pretended_gpu():
    """An old peak, then steps that each keep 10 bytes and take 300 for a while."""
    from tracekit_collectors.torch_api import allocator

    figures = iter([(100, 900), (110, 900), (120, 420)])

    def stats(_gpu):
        current, peak = next(figures)
        return {
            "allocated_bytes": {"all": {"current": current, "peak": peak}},
            "reserved_bytes": {"all": {"current": 900}},
        }

    @contextlib.contextmanager
    def device(gpu):
        earlier, cuda.current = cuda.current, gpu
        yield
        cuda.current = earlier

    def fraction(gpu):
        cuda.current = gpu
        return 1.0

    cuda = types.SimpleNamespace(memory_stats_as_nested_dict=stats, mem_get_info=lambda _gpu: (100, 1200))
    cuda.current, cuda.device, cuda.get_per_process_memory_fraction = 0, device, fraction
    allocator.torch, allocator.gpus_in_use = types.SimpleNamespace(cuda=cuda), lambda: [3]
    gauge = allocator.GpuGauge()
    print([gauge.used_and_room() for _ in range(3)])
    assert cuda.current == 0


class Caching(torch.utils.data.Dataset):
    def __init__(self):
        self.cache = {}

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        self.cache[index] = os.urandom(MIB)  # keeps: worker
        return index


def leaking_in_a_worker():
    """The monitor's thread reads the workers, so the job waits for a reading after every fifth step."""
    from tracekit_collectors.recording import monitor
    from tracekit_collectors.recording.growth import watch

    monitor.SHORTEST_INTERVAL_SECONDS, watch.REST_FACTOR, watch.QUIET_SECONDS = 0.05, 0, 0
    loader = torch.utils.data.DataLoader(Caching(), num_workers=1)
    for _, (step, _) in zip(loader, steps(network(), 60), strict=False):
        if step % 5 == 4:
            wait_for(live_folder() / "memory.csv", rf"\n{step + 1},[a-z]*,workers,")


def live_folder():
    from tracekit_collectors import process

    return Path(process.current().status.stem + ".live")


def control_group(room_mib):
    """Its files are made up. Returns a function that says how much of it is taken, and the live folder."""
    from tracekit_collectors.recording import monitor
    from tracekit_collectors.runtime import control_groups

    group = Path("group")
    group.mkdir()
    (group / "memory.max").write_text(str(room_mib * MIB))
    control_groups.folders = lambda _controller: [group]
    monitor.SHORTEST_INTERVAL_SECONDS = 0.05

    def take(mib):
        (group / "next").write_text(f"anon {mib * MIB}")
        (group / "next").replace(group / "memory.stat")

    return take, live_folder()


def wait_for(path, pattern):
    while not (path.exists() and re.search(pattern, path.read_text())):
        time.sleep(0.02)


def killed_by_its_control_group(room_mib):
    """The job does the kernel's part."""
    take, live = control_group(room_mib)
    kept = []
    for step, _ in steps(network(), 25):
        kept.append(block(4))  # keeps: killed
        take(4 * (step + 1))
    ballast = block(16)  # Only a notable change is written at once.
    wait_for(live / "memory.csv", rf"\n25,during,host,\d+,-1,{(room_mib - 100) * MIB}\n")
    del ballast
    wait_for(live / "censuses", "kept")
    os.kill(os.getpid(), signal.SIGKILL)


def killed_within_a_step():
    take, live = control_group(130)
    for _ in steps(network(), 2):
        pass
    outputs = [block(24)]
    wait_for(live / "memory.csv", r"\n2,during,host")
    time.sleep(0.3)
    for count in range(1, 26):
        outputs.append(block(4))  # keeps: within
        take(24 + 4 * count)
        time.sleep(0.03)
    outputs += [block(4)]  # keeps: within
    wait_for(live / "memory.csv", rf",-1,{6 * MIB}\n")
    wait_for(live / "censuses", "outputs")
    os.kill(os.getpid(), signal.SIGKILL)
