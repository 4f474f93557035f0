"""Jobs that run until they are told to stop, and hang, pause or slow down on the way.

The test steers them through files in the working folder. It finds a line by the comment at its end.
As a script, this is one rank, which finds the others through the environment.
"""

import ctypes
import itertools
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

FAULT_STEP = 8


def wait_until(name):
    while not os.path.exists(name):
        time.sleep(0.05)


def watched_job(size, work, **arguments):
    """Unlike torch's launchers, this one leaves the other ranks running when one dies."""
    Path("group").write_text(str(os.getpgid(0)))
    children = []
    for rank in range(size):
        children.append(os.fork())
        if children[-1] == 0:
            dist.init_process_group(
                "gloo", init_method=f"file://{Path.cwd()}/store", rank=rank, world_size=size
            )
            globals()[work](**arguments)
            sys.stdout.flush()
            os._exit(0)
    sys.exit(max(os.waitpid(child, 0)[1] != 0 for child in children))


class Trainer:
    def __init__(self):
        torch.manual_seed(dist.get_rank())
        self.rank = dist.get_rank()
        self.model = torch.nn.Linear(4, 4)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.group = dist.new_group(group_desc="dp")

    def update(self):
        loss = self.model(torch.randn(2, 4)).sum()
        loss.backward()
        dist.all_reduce(self.model.weight.grad, group=self.group)  # gradients
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def told_to(self, name):
        """All ranks hear it in the same step."""
        told = torch.tensor(float(os.path.exists(name)))
        dist.all_reduce(told)
        return bool(told)


def faulty(fault):
    """Rank 1 has the fault in FAULT_STEP, whose gradients are the ninth all-reduce of their group."""
    trainer = Trainer()
    for step in range(FAULT_STEP + 4):
        if step == FAULT_STEP and (trainer.rank == 1 or fault == "block_workers"):
            globals()[fault](trainer)
        sys.stdout.write(f"rank {trainer.rank} step {step} {trainer.update().item().hex()}\n")
    dist.barrier()


def no_fault(trainer):
    pass


def stay_away(trainer):
    while not os.path.exists("resume"): time.sleep(0.05)  # away  # fmt: skip  # noqa: E701


def collate_for_ever(rows):
    time.sleep(600)  # stuck worker


def load_for_ever(trainer):
    loader = torch.utils.data.DataLoader(
        range(1), collate_fn=collate_for_ever, num_workers=2, multiprocessing_context="fork"
    )
    list(loader)  # stuck loader


def hold_gil(trainer):
    ctypes.PyDLL(None).sleep(600)  # gil


def work_until_watched():
    """A rank that stood still before it died would be reported for that."""
    for _ in torch.utils.data.DataLoader(range(10**6)):
        time.sleep(0.02)
        if os.path.exists("profilers/live/rank1"):
            return


def die(trainer):
    """A child keeps the sockets open, as a loader's worker does. gloo would notice the death otherwise."""
    work_until_watched()
    if os.fork() == 0:
        time.sleep(600)
    os.kill(os.getpid(), signal.SIGKILL)


def stop(trainer):
    work_until_watched()
    os.kill(os.getpid(), signal.SIGSTOP)


def call_another_kind(trainer):
    dist.broadcast(torch.ones(4, 4), 0, group=trainer.group)  # broadcast


def call_another_group(trainer):
    dist.barrier()  # barrier


def give_nothing(trainer):
    """gloo returns at once from an all-reduce of no elements. Most other wrong sizes make it abort."""
    dist.all_reduce(torch.ones(0), group=trainer.group)
    wait_until("resume")


def block_workers(trainer):
    """gloo's two worker threads stand in for a device: what is enqueued behind these callbacks never runs."""
    if trainer.rank != 1:
        time.sleep(1)  # Rank 1's futures must not be done before they have their callbacks.
    works = [dist.all_reduce(torch.ones(1), group=trainer.group, async_op=True) for _ in range(2)]
    for work in works:
        if trainer.rank == 1:
            work.get_future().then(lambda _: time.sleep(600))


def evaluate_alone(trainer):
    trainer.model.eval()
    wait_until("resume")


def save_slowly(trainer):
    class Slow:
        def __reduce__(self):
            wait_until("resume")
            return int, ()

    torch.save(Slow(), "checkpoint.pt")


def compile_slowly(trainer):
    def backend(graph, _inputs):
        wait_until("resume")
        return graph

    torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))


def infer(trainer):
    """Nothing marks this as evaluation, but batches keep coming."""
    for _ in torch.utils.data.DataLoader(range(10**6)):
        time.sleep(0.02)
        if os.path.exists("resume"):
            return


def pipeline():
    """Two pipelines, 0 -> 1 -> 2 and 3 -> 4 -> 5. Their stages average gradients in pairs. Rank 3 stalls."""
    trainer = Trainer()
    rank, stage = trainer.rank, trainer.rank % 3
    pipe = [dist.new_group([first, first + 1, first + 2], group_desc="pp") for first in (0, 3)][rank // 3]
    trainer.group = [dist.new_group([first, first + 3], group_desc="dp") for first in range(3)][stage]
    for step in range(FAULT_STEP + 1):
        if step == FAULT_STEP and rank == 3:
            stay_away(trainer)
        if stage > 0:
            dist.irecv(torch.empty(4), rank - 1, group=pipe).wait()  # receive
        if stage < 2:
            dist.send(torch.ones(4), rank + 1, group=pipe)
        trainer.update()


class Batches(torch.utils.data.Dataset):
    delay = 0.0

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(self.delay)
        return index


def steady(slow_from=None, evaluate_every=None):
    """Steps of 50 ms. Rank 1's loader takes 250 ms more from `slow_from`, or once told to `slow`."""
    trainer, batches = Trainer(), Batches()
    loader = iter(torch.utils.data.DataLoader(batches))
    for step in itertools.count():
        if evaluate_every and step and step % evaluate_every == 0:
            trainer.model.eval()
            time.sleep(1)
            trainer.model.train()
        if trainer.told_to("stop"):
            return
        if trainer.rank == 1 and (step == slow_from or os.path.exists("slow")):
            batches.delay = 0.25
        if trainer.rank == 1 and os.path.exists("hang"):
            stay_away(trainer)
        next(loader)
        time.sleep(0.05)
        trainer.update()


def busy():
    """It runs Python nearly all the time, deep in nested modules."""
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(8)))
    while not os.path.exists("stop"):
        model(torch.ones(4)).sum().backward()


def runaway():
    """The ranks do not wait for each other. Rank 1 races ahead as soon as a window is requested."""
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.0)
    request, races = Path("profilers/live/rank1/request"), dist.get_rank() == 1
    while not os.path.exists("stop"):
        if races and request.exists():
            races = False
            hidden = request.rename(request.with_name("hidden"))  # as if the file system were slow to show it
            for _ in range(200):
                weight.sum().backward()
                optimizer.step()
            hidden.rename(request)
        for _ in range(50):
            if not (races and request.exists()):
                time.sleep(0.002)
        weight.sum().backward()
        optimizer.step()


def on_mock_gpu():
    from gpus import MockCuda

    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.01)
    MockCuda(step_ms=1)
    while True:
        weight.sum().backward()
        optimizer.step()
        time.sleep(0.05)


if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", init_method=f"file://{Path.cwd()}/store", rank=int(os.environ["RANK"]), world_size=2
    )
    steady()
