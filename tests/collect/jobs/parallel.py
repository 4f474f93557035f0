"""Jobs of several ranks, forked, on gloo."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from loops import iterations, network, sgd, update
from torch import nn


def ranks(size, work, **arguments):
    with tempfile.TemporaryDirectory() as folder:
        mp.start_processes(_rank, (size, folder, work, arguments), size, start_method="fork")


def _rank(rank, size, folder, work, arguments):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=size)
    torch.manual_seed(rank)
    (globals()[work] if isinstance(work, str) else work)(**arguments)
    dist.barrier()
    dist.destroy_process_group()


def ddp(steps=8, zero=False, fails_at=None):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = nn.parallel.DistributedDataParallel(network(), bucket_cap_mb=7)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam) if zero else sgd(model)
    for number in iterations(steps):
        if number == fails_at and dist.get_rank() == 1:
            raise ValueError("the script's own")
        loss = update(model, optimizer)
        sys.stdout.write(f"rank {dist.get_rank()} step {number} {loss.item().hex()}\n")
        sys.stdout.flush()


def ddp_in_script():
    import tracekit

    with tracekit.profile("inside"):
        ddp()


def several_jobs():
    ranks(2, "ddp", steps=1)
    ranks(2, "ddp")
    ranks(3, "ddp")


def one_process_two_jobs():
    for _ in range(2):
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        ddp()
        dist.destroy_process_group()


def mesh():
    """A collective's size tells its group: 11 on the default group, 22 along dp, 33 along tp."""
    from torch.distributed import _functional_collectives as functional
    from torch.distributed.device_mesh import init_device_mesh

    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    init_device_mesh("cpu", (4,), mesh_dim_names=("all",))
    model, rank, along_dp = network(), dist.get_rank(), grid.get_group("dp")
    optimizer = sgd(model)
    for _ in iterations(7):
        for _ in range(3):
            dist.all_reduce(torch.ones(11), async_op=True).wait()
            dist.all_reduce(torch.ones(22), group=along_dp)
            functional.wait_tensor(functional.all_reduce(torch.ones(33), "sum", grid.get_group("tp")))
        pair = [dist.P2POp(post, torch.ones(5), rank ^ 2, along_dp) for post in (dist.isend, dist.irecv)]
        for work in dist.batch_isend_irecv(pair):
            work.wait()
        update(model, optimizer)


def python_group():
    class Group(dist.ProcessGroup):
        pass

    try:
        Group(0, 2).send([torch.ones(1)], 1, 0)
    except RuntimeError as error:
        print(type(error).__name__)


def pipeline(schedule, trains=True):
    from torch.distributed import checkpoint, pipelining
    from torch.distributed.checkpoint.state_dict import get_model_state_dict

    kind = getattr(pipelining, schedule)
    single = issubclass(kind, pipelining.schedules.PipelineScheduleSingle)
    rank, count = dist.get_rank(), 2 if single else 4
    modules = nn.ModuleDict({str(index): nn.Linear(8, 8) for index in range(rank, count, 2)})
    example = {"input_args": torch.ones(2, 8)} if torch.__version__ < "2.6" else {}
    stages = [
        pipelining.PipelineStage(module, int(index), count, torch.device("cpu"), **example)
        for index, module in modules.items()
    ]
    runner = kind(stages[0] if single else stages, 4, loss_fn=nn.functional.mse_loss)
    optimizers = [sgd(module) for module in modules.values()] if trains else []
    for number in iterations(7):
        if number == 4:
            checkpoint.save(modules.state_dict(), checkpoint_id=os.path.abspath("saved"))
        if number == 5:
            get_model_state_dict(modules)
        runner.step(torch.randn(8, 8)) if rank == 0 else runner.step(target=torch.randn(8, 8))
        for optimizer in optimizers:
            optimizer.step()


def has_schedule(schedule):
    hangs = schedule != "ScheduleGPipe" and torch.__version__ < "2.6"  # with or without us
    sys.exit(0 if hasattr(dist.pipelining, schedule) and not hangs else 1)
