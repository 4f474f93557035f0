"""The runs that the browser tests' one dashboard offers, each in a folder of its name."""

import shutil

from tests.read.nsight.export import two_ranks
from tests.support.dumps import entry, write_dumps
from tests.support.handmade import HOSTILE, Handmade, late_rank
from tests.support.live_job import LiveJob
from tests.support.simulator import DDP, Job, Model, Network, Pipeline, SlowHost, SlowLoader, simulate

EXACT = {"jitter": 0, "overhead": 0.001}
SMALL = Model(layers=2, kernels=2)
# No cut to a few letters tells all of these apart.
SWEEP = [f"llama-8b-lr{lr}-cosine-with-long-warm-up-seed{seed}-fsdp-bf16" for lr in (1, 3) for seed in (0, 1)]


def write_all(folder):
    def new(name):
        (folder / name).mkdir(parents=True)
        return folder / name

    slow = Job(DDP(3), Model(layers=2), [SlowHost(40, ranks=[1], label=HOSTILE)], steps=3, **EXACT)
    files = simulate(slow, new("a_slow")).files
    shutil.copy(files[0], new("lone"))
    shutil.copytree(folder / "a_slow", folder / "cut")
    (folder / "cut" / files[1].name).write_bytes(files[1].read_bytes()[: files[1].stat().st_size // 2])
    late_rank(new("hostile"), HOSTILE)
    for name in SWEEP:
        late_rank(new(f"sweep/{name}/profilers"))
    simulate(Job(Pipeline(2, 4), SMALL, steps=1, **EXACT), new("pipeline"))
    simulate(Job(DDP(2), SMALL, steps=1, network=Network(), **EXACT), new("network"))
    two_ranks().write(new("nsight") / "report.sqlite")
    waiting = [entry("0", "all_reduce", 5)]
    write_dumps(new("hang"), {0: waiting, 1: [], 2: waiting})
    for write in (thin_kernels, unmatched, side_by_side, stall_at_a_line, hidden_loader, only_cut, slowdown):
        write(new(write.__name__))


def thin_kernels(folder):
    """A step of 1 s. Kernels of 10 us fill half of the time from 500 to 520 ms."""
    trace = Handmade().steps(0, 1_000_000)
    for at in range(500_000, 520_000, 20):
        trace.kernel(at - 10, at, at + 10)
    trace.write(folder)


def unmatched(folder):
    """Two ranks with no collective in common, and 500 us between their recordings."""
    for rank, at in ((0, 0), (1, 1500)):
        trace = Handmade(rank, 2).steps(at, at + 1000).kernel(at + 10, at + 20, at + 400)
        trace.all_reduce(at + 30, at + 400, at + 900, group=str(rank)).write(folder)


def side_by_side(folder):
    """In a step of 1,000 us, two all-reduces of 2 MiB run at once, for 800 us."""
    for rank in (0, 1):
        trace = Handmade(rank, 2).steps(0, 1000).kernel(10, 20, 100)
        for group in (0, 1):
            trace.all_reduce(30 + 10 * group, 100, 900, group=str(group), elements=2**19, stream=20 + group)
        trace.write(folder)


def stall_at_a_line(folder):
    """Steps of 10 ms. Rank 2 begins each with a stall in `augment`, which is longest in step 3."""
    for rank in range(4):
        trace = Handmade(rank, 4).steps(0, 10_000, 20_000, 30_000, 40_000)
        trace.frame("train.py(1): <module>", 0, 40_000)
        for at, stall in zip(range(0, 40_000, 10_000), (3000, 3000, 3400, 3000), strict=True):
            own = at + 100 + (stall if rank == 2 else 0)
            if rank == 2:
                trace.frame("train.py(41): augment", at + 50, own - 50)
            trace.frame("nn.Module: Linear_0", own, own + 100).frame(
                "model.py(5): forward", own + 5, own + 95
            )
            trace.op("aten::mm", own + 10, own + 90, **{"Input Dims": [[8, 16], [16, 32]]})
            trace.kernel(own + 20, own + 50, own + 6050)
            trace.all_reduce(own + 200, own + 6050, at + 9900, range(4)).call(
                "cudaDeviceSynchronize", own + 300, at + 9950
            )
        trace.write(folder)


def hidden_loader(folder):
    """Of the loader's 600 us per step, 200 pass under a kernel."""
    trace = Handmade()
    for number in (1, 2, 3):
        trace.step(number).kernel(0, 5, 210).span(
            "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 10, 610
        )
        trace.kernel(610, 615, 990).call("cudaDeviceSynchronize", 620, 995)
    trace.write(folder)


def only_cut(folder):
    late_rank(folder)
    (folder / "rank1_trace.json").unlink()
    path = folder / "rank0_trace.json"
    path.write_bytes(path.read_bytes()[:-20])


def slowdown(folder):
    """The loader becomes slow at step 41. Steps 3-5 and 50-52 are recorded."""
    job = LiveJob(folder)
    job.run_steps(40, us=153_000)
    job.run_steps(30, us=453_000)
    job.end()
    simulate(Job(DDP(1), SMALL, steps=3, warmup=3, **EXACT), folder / "iteration_5")
    simulate(Job(DDP(1), SMALL, [SlowLoader(300)], steps=3, warmup=50, **EXACT), folder / "iteration_52")
