"""Jobs with one injected fault each, and the finding that should lead their report.

A fault on some ranks that makes the others wait is a `straggler`, whose cause is the kind that the fault
has when all ranks share it. Each fault costs well over anything else that its job loses.
"""

from dataclasses import dataclass

from tests.support import simulator as sim

from .spec import Workload, everywhere, pipeline


@dataclass(frozen=True)
class Case:
    """`kind` is None for a job without a fault to find; `ranks` is None for a fault on all ranks."""

    name: str
    job: Workload | sim.Job
    kind: str | None = None
    cause: str | None = None
    ranks: tuple[int, ...] | None = None

    @property
    def simulated(self):
        return isinstance(self.job, sim.Job)


def straggler(name, job, cause, *ranks):
    return Case(name, job, "straggler", cause, ranks)


def gpu(layout, *faults, **options):
    if isinstance(layout, sim.Pipeline):
        options.setdefault("model", sim.Model(layers=2, forward_ms=3, backward_ms=6, optimizer_ms=2))
    return sim.Job(layout, faults=faults, **options)


DDP, FSDP, TP = sim.DDP(4, comm_ms=4), sim.FSDP(8, comm_ms=2), sim.TP(4)
HSDP = sim.HSDP(16, comm_ms=2, replicas=4, all_reduce_ms=1)
MESH = sim.Pipeline(stages=2, microbatches=12, dp=2, tp=2, dp_ms=1, tp_ms=0.1)
SMALL_KERNELS = sim.Model(layers=6, forward_ms=2, backward_ms=4, kernels=32, optimizer_ms=1)
BARE = sim.Recording(collective_args="none")
SKEWED = sim.Recording(
    collective_args="group",
    clock_offset_us={1: 30_000, 2: -4_000_000, 3: 900},
    clock_drift_ppm={1: 20, 2: -35},
    gpus_per_host=1,
)
SYNCS = sim.Recording(sync_events=True)

# fmt: off
REAL_FAULTS = [
    straggler("ddp-slow-between", Workload(stall_ms={1: 50}), "host_bound", 1),
    straggler("ddp-slow-forward", Workload(ranks=4, stall_ms={2: 40}, stall_in="forward"), "host_bound", 2),
    straggler("ddp-slow-backward", Workload(ranks=3, stall_ms={0: 40}, stall_in="backward"), "host_bound", 0),
    straggler("ddp-slow-slightly", Workload(stall_ms={0: 18}), "host_bound", 0),
    straggler("ddp-rotating", Workload(ranks=3, stall_ms=everywhere(3, 50), stall_rotates=True),
              "host_bound", 0, 1, 2),
    straggler("ddp-slow-compute", Workload(ranks=3, compute_factor={1: 1.4}), "slow_kernel", 1),
    straggler("ddp-loader-one", Workload(ranks=4, loader_ms={3: 50}), "data_loading", 3),
    Case("ddp-loader-all", Workload(loader_ms=everywhere(2, 50)), "data_loading"),
    straggler("ddp-gc-one", Workload(garbage={1: 1_200_000}), "gc_pause", 1),
    Case("ddp-gc-all", Workload(garbage=everywhere(2, 1_200_000)), "gc_pause"),
    straggler("ddp-checkpoint-one", Workload(checkpoint_ms={0: 150}), "checkpoint", 0),
    Case("ddp-checkpoint-all", Workload(checkpoint_ms=everywhere(2, 150)), "checkpoint"),
    Case("ddp-tiny-collectives", Workload(tiny_collectives=200), "small_collectives"),
    Case("ddp-slow-all", Workload(stall_ms=everywhere(2, 50)), "host_bound"),
    straggler("fsdp-slow-between", Workload("fsdp", 4, stall_ms={3: 60}), "host_bound", 3),
    straggler("fsdp-slow-forward", Workload("fsdp", stall_ms={0: 50}, stall_in="forward"), "host_bound", 0),
    straggler("fsdp-slow-backward", Workload("fsdp", stall_ms={1: 50}, stall_in="backward"), "host_bound", 1),
    straggler("fsdp-rotating", Workload("fsdp", stall_ms=everywhere(2, 60), stall_rotates=True),
              "host_bound", 0, 1),
    straggler("fsdp-loader-one", Workload("fsdp", 3, loader_ms={1: 60}), "data_loading", 1),
    Case("fsdp-loader-all", Workload("fsdp", loader_ms=everywhere(2, 60)), "data_loading"),
    straggler("fsdp-gc-one", Workload("fsdp", garbage={0: 1_500_000}), "gc_pause", 0),
    Case("fsdp-checkpoint-all", Workload("fsdp", checkpoint_ms=everywhere(2, 180)), "checkpoint"),
    Case("fsdp-tiny-collectives", Workload("fsdp", tiny_collectives=250), "small_collectives"),
    Case("gpipe-unbalanced", pipeline("GPipe", extra_layers={0: -1, 1: 1}), "stage_imbalance", ranks=(1,)),
    Case("1f1b-unbalanced", pipeline("1F1B", 3, layers=1, extra_layers={1: 2}), "stage_imbalance",
         ranks=(1,)),
    Case("1f1b-four-microbatches", pipeline("1F1B", 4, microbatches=4), "pipeline_bubble"),
    straggler("1f1b-loader-first", pipeline("1F1B", loader_ms={0: 80}), "data_loading", 0),
]

SIMULATED_FAULTS = [
    straggler("ddp-slow-between", gpu(DDP, sim.SlowHost(40, ranks=[2])), "host_bound", 2),
    straggler("ddp-slow-forward", gpu(DDP, sim.SlowHost(70, "forward", ranks=[0]), recording=BARE),
              "host_bound", 0),
    straggler("ddp-slow-backward", gpu(DDP, sim.SlowHost(180, "backward", ranks=[3]), recording=SKEWED),
              "host_bound", 3),
    straggler("ddp-rotating", gpu(DDP, sim.SlowHost(50, rotate=True), steps=8), "host_bound", 0, 1, 2, 3),
    straggler("ddp-loader-one", gpu(DDP, sim.SlowLoader(40, ranks=[1]), recording=SKEWED), "data_loading", 1),
    Case("ddp-loader-all", gpu(DDP, sim.SlowLoader(40)), "data_loading"),
    straggler("ddp-slow-gpu", gpu(DDP, sim.SlowGpu(1.2, ranks=[1]), recording=BARE), "slow_kernel", 1),
    straggler("ddp-slow-gpu-host-ahead",
              gpu(DDP, sim.SlowGpu(1.2, ranks=[2]), sync_each_step=False, launch_queue=32), "slow_kernel", 2),
    Case("ddp-gc-all", gpu(DDP, sim.GcPause(100, every=3), steps=6), "gc_pause"),
    Case("ddp-checkpoint-all", gpu(DDP, sim.Checkpoint(300, every=3), steps=6), "checkpoint"),
    straggler("ddp-checkpoint-one", gpu(DDP, sim.Checkpoint(300, every=3, ranks=[0]), steps=7),
              "checkpoint", 0),
    Case("ddp-tiny-collectives", gpu(sim.DDP(4, 0.5), sim.TinyCollectives(400), model=SMALL_KERNELS),
         "small_collectives"),
    Case("ddp-host-bound", gpu(sim.DDP(4, 0.5), sim.HostBound(200), model=SMALL_KERNELS), "host_bound"),
    straggler("ddp-host-bound-one", gpu(sim.DDP(4, 0.5), sim.HostBound(200, ranks=[1]), model=SMALL_KERNELS),
              "host_bound", 1),
    Case("ddp-item-in-loop", gpu(sim.DDP(4, 0.5), sim.ItemInLoop(), model=SMALL_KERNELS), "host_sync"),
    straggler("fsdp-slow-between",
              gpu(FSDP, sim.SlowHost(40, ranks=[5], label="log_metrics"), recording=SYNCS),
              "host_bound", 5),
    straggler("fsdp-slow-backward", gpu(FSDP, sim.SlowHost(180, "backward", ranks=[6]), recording=BARE),
              "host_bound", 6),
    straggler("fsdp-two-slow", gpu(FSDP, sim.SlowHost(50, rotate=True, ranks=[1, 4])), "host_bound", 1, 4),
    straggler("fsdp-gc-one", gpu(FSDP, sim.GcPause(90, every=2, ranks=[3])), "gc_pause", 3),
    straggler("fsdp-slow-kernel", gpu(FSDP, sim.SlowGpu(2, "flash_bwd", ranks=[7])), "slow_kernel", 7),
    Case("fsdp-item-in-loop", gpu(sim.FSDP(4, 0.2), sim.ItemInLoop(), model=SMALL_KERNELS, recording=SYNCS),
         "host_sync"),
    Case("fsdp-in-series", gpu(sim.FSDP(4, series=True)), "exposed_comm"),
    straggler("hsdp-slow-gpu", gpu(HSDP, sim.SlowGpu(1.25, ranks=[9])), "slow_kernel", 9),
    straggler("hsdp-loader-one", gpu(HSDP, sim.SlowLoader(50, ranks=[14]), recording=BARE), "data_loading",
              14),
    Case("hsdp-slow-link", gpu(HSDP, sim.SlowLink(8, "shard", ranks=[4])), "slow_link", ranks=(4, 5, 6, 7)),
    Case("hsdp-slow-link-across", gpu(HSDP, sim.SlowLink(35, "replicate", ranks=[2])),
         "slow_link", ranks=(2, 6, 10, 14)),
    straggler("tp-slow-forward", gpu(TP, sim.SlowHost(70, "forward", ranks=[1])), "host_bound", 1),
    straggler("tp-slow-gpu", gpu(TP, sim.SlowGpu(1.15, ranks=[3]), recording=SKEWED), "slow_kernel", 3),
    Case("gpipe-unbalanced", gpu(sim.Pipeline(4, 16, "GPipe"), sim.SlowStage(2, 2)),
         "stage_imbalance", ranks=(2,)),
    Case("1f1b-unbalanced-bare",
         gpu(sim.Pipeline(4, 16, annotated=False), sim.SlowStage(3, 2), recording=BARE),
         "stage_imbalance", ranks=(3,)),
    Case("1f1b-four-microbatches", gpu(sim.Pipeline(4, 4)), "pipeline_bubble"),
    Case("3d-unbalanced", gpu(MESH, sim.SlowStage(1, 1.75)), "stage_imbalance", ranks=(4, 5, 6, 7)),
    straggler("3d-slow-gpu", gpu(MESH, sim.SlowGpu(1.5, ranks=[5])), "slow_kernel", 5),
    straggler("3d-slow-between", gpu(MESH, sim.SlowHost(80, ranks=[2])), "host_bound", 2),
    Case("3d-slow-link", gpu(MESH, sim.SlowLink(20, "tp", ranks=[6])), "slow_link", ranks=(6, 7)),
]
# fmt: on

# These lose under 3% to anything, so that any finding at all is false.
LOST_KERNELS = [
    Case("ddp-lost-tail-one", gpu(sim.DDP(4, 2), sim.LostKernels(0.55, ranks=[1]))),
    Case("ddp-lost-tail-all", gpu(sim.DDP(4, 2), sim.LostKernels(0.4))),
    Case("fsdp-lost-middle", gpu(sim.FSDP(4, 1), sim.LostKernels(0.3, 0.6, ranks=[2]), recording=BARE)),
    Case("fsdp-lost-whole-rank", gpu(sim.FSDP(4, 1), sim.LostKernels(0, ranks=[0]))),
]

HEALTHY = [
    Case("ddp-healthy-2", Workload()),
    Case("ddp-healthy-3", Workload(ranks=3)),
    Case("ddp-healthy-4", Workload(ranks=4)),
    Case("fsdp-healthy-2", Workload("fsdp")),
    Case("fsdp-healthy-4", Workload("fsdp", 4)),
    Case("gpipe-healthy", pipeline("GPipe")),
    Case("1f1b-healthy-2", pipeline("1F1B")),
    Case("1f1b-healthy-4", pipeline("1F1B", 4)),
    Case("interleaved-healthy", pipeline("Interleaved1F1B", layers=1)),
    Case("looped-healthy", pipeline("LoopedBFS", layers=1)),
    Case("ddp-healthy-noisy", gpu(DDP, jitter=0.05)),
    Case("ddp-healthy-skewed", gpu(DDP, recording=SKEWED)),
    Case("fsdp-healthy-host-ahead", gpu(FSDP, sync_each_step=False, launch_queue=64)),
    Case("hsdp-healthy-bare", gpu(HSDP, recording=BARE)),
    Case("tp-healthy", gpu(TP)),
    Case("3d-healthy", gpu(MESH)),
    Case("1f1b-healthy-bare", gpu(sim.Pipeline(4, 16, annotated=False), recording=BARE)),
]

FAULTS = REAL_FAULTS + SIMULATED_FAULTS
CASES = FAULTS + LOST_KERNELS + HEALTHY
