"""Jobs with a fault, the `tracekit whatif` options that describe a repair, and the job so repaired."""

from dataclasses import dataclass, replace

from tests.support import simulator as sim

from .fault_cases import BARE, DDP, FSDP, HSDP, MESH, SKEWED, SMALL_KERNELS, SYNCS, gpu
from .spec import Workload, everywhere, pipeline


@dataclass(frozen=True)
class Pair:
    name: str
    options: str
    before: Workload | sim.Job
    after: Workload | sim.Job

    @property
    def simulated(self):
        return isinstance(self.before, sim.Job)


def pair(name, options, before, **repair):
    return Pair(name, options, before, replace(before, **repair))


TWO_SLOW = Workload(ranks=4, stall_ms={1: 70, 2: 30})
HALF = {"forward_ms": 7, "backward_ms": 14}

# A name ends in "futile" if the repair gains nothing, and in "second" if another fault then sets the pace.
# fmt: off
REAL_PAIRS = [
    pair("ddp-stall", "--fix-rank 1", Workload(stall_ms={1: 50}), stall_ms={}),
    pair("ddp-stall-backward", "--fix-rank 0", Workload(ranks=3, stall_ms={0: 40}, stall_in="backward"),
         stall_ms={}),
    pair("ddp-slow-compute", "--fix-rank 2", Workload(ranks=3, compute_factor={2: 1.5}), compute_factor={}),
    pair("ddp-loader", "--no-data-loading", Workload(loader_ms=everywhere(2, 50)), loader_ms={}),
    pair("ddp-compute", "--compute-speedup 2", Workload(), **HALF),
    pair("ddp-two-slow-second", "--fix-rank 1", TWO_SLOW, stall_ms={2: 30}),
    pair("ddp-two-slow-futile", "--fix-rank 2", TWO_SLOW, stall_ms={1: 70}),
    pair("ddp-loader-second", "--no-data-loading", Workload(loader_ms={0: 70}, stall_ms={1: 35}),
         loader_ms={}),
    pair("ddp-one-rank-futile", "--compute-speedup 2 --on-ranks 0", Workload(), compute_factor={0: 0.5}),
    pair("fsdp-stall-forward", "--fix-rank 1", Workload("fsdp", stall_ms={1: 50}, stall_in="forward"),
         stall_ms={}),
    pair("fsdp-loader-one", "--no-data-loading", Workload("fsdp", loader_ms={0: 60}), loader_ms={}),
    pair("fsdp-backward", "--speedup workload::backward=2", Workload("fsdp"), backward_ms=14),
    pair("fsdp-loader-futile", "--no-data-loading", Workload("fsdp", loader_ms={0: 30}, stall_ms={1: 60}),
         loader_ms={}),
    pair("gpipe-balance", "--balance-stages", pipeline("GPipe", extra_layers={0: -1, 1: 1}), extra_layers={}),
    pair("1f1b-balance", "--balance-stages", pipeline("1F1B", extra_layers={0: 1, 1: -1}), extra_layers={}),
    pair("1f1b-stage-second", "--compute-speedup 3 --on-ranks 1", pipeline("1F1B", compute_factor={1: 1.5}),
         compute_factor={1: 0.5}),
    pair("1f1b-loader", "--no-data-loading", pipeline("1F1B", loader_ms={0: 50}), loader_ms={}),
    pair("gpipe-loader-futile", "--no-data-loading",
         pipeline("GPipe", forward_ms=10, backward_ms=10, microbatches=3, loader_ms={1: 15}), loader_ms={}),
]

SIMULATED_PAIRS = [
    pair("ddp-stall", "--fix-rank 2", gpu(DDP, sim.SlowHost(40, ranks=[2]), recording=SKEWED), faults=()),
    pair("ddp-stall-futile", "--fix-rank 2", gpu(DDP, sim.SlowHost(100, "backward", ranks=[2])), faults=()),
    pair("ddp-loader", "--no-data-loading", gpu(DDP, sim.SlowLoader(40), recording=BARE), faults=()),
    pair("ddp-host-bound", "--no-host-overhead",
         gpu(sim.DDP(4, 0.5), sim.HostBound(200), model=SMALL_KERNELS),
         faults=(), overhead=0.001),
    pair("ddp-host-bound-futile", "--compute-speedup 2",
         gpu(sim.DDP(4, 0.5), sim.HostBound(200), model=SMALL_KERNELS),
         faults=(sim.HostBound(200), sim.SlowGpu(0.5))),
    pair("ddp-compute-second", "--compute-speedup 4", gpu(sim.DDP(4, 30)), faults=(sim.SlowGpu(0.25),)),
    pair("ddp-comm", "--comm-speedup 4", gpu(sim.DDP(4, 80)), layout=sim.DDP(4, 20)),
    pair("ddp-host-ahead", "--compute-speedup 2", gpu(DDP, sync_each_step=False, launch_queue=32),
         faults=(sim.SlowGpu(0.5),)),
    pair("fsdp-comm", "--comm-speedup 4", gpu(sim.FSDP(4, 40)), layout=sim.FSDP(4, 10)),
    pair("fsdp-compute-second", "--compute-speedup 4", gpu(sim.FSDP(4)), faults=(sim.SlowGpu(0.25),)),
    pair("fsdp-syncs-compute-second", "--compute-speedup 4", gpu(sim.FSDP(4), recording=SYNCS),
         faults=(sim.SlowGpu(0.25),)),
    pair("fsdp-kernel", "--speedup flash_bwd=2 --on-ranks 7",
         gpu(FSDP, sim.SlowGpu(2, "flash_bwd", ranks=[7])),
         faults=()),
    pair("hsdp-slow-gpu-second", "--fix-rank 9",
         gpu(HSDP, sim.SlowGpu(1.4, ranks=[9]), sim.SlowGpu(1.15, ranks=[2])),
         faults=(sim.SlowGpu(1.15, ranks=[2]),)),
    pair("1f1b-balance", "--balance-stages",
         gpu(sim.Pipeline(4, 8), sim.SlowStage(0, 0.5), sim.SlowStage(2, 1.5)), faults=()),
    pair("gpipe-bare-balance", "--balance-stages",
         gpu(sim.Pipeline(4, 8, "GPipe", annotated=False), sim.SlowStage(1, 0.5), sim.SlowStage(3, 1.5),
             recording=BARE), faults=()),
    pair("3d-slow-gpu", "--fix-rank 5", gpu(MESH, sim.SlowGpu(1.5, ranks=[5])), faults=()),
]
# fmt: on

PAIRS = REAL_PAIRS + SIMULATED_PAIRS
