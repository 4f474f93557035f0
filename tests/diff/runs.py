"""Simulated jobs whose differences are injected."""

from dataclasses import replace

from tests.support import simulator as sim

BASE = sim.Job(sim.DDP(ranks=2))
JOBS = {
    "base": BASE,
    "again": replace(BASE, seed=1, steps=6),
    "loader": replace(BASE, seed=2, steps=3, faults=[sim.SlowLoader(40)]),
    "kernel": replace(BASE, seed=3, faults=[sim.SlowGpu(2, "flash_fwd")]),
    "straggler": replace(BASE, seed=4, faults=[sim.SlowHost(40, ranks=[1], label="augment")]),
    "rough": replace(BASE, seed=5, faults=[sim.GcPause(100, every=4)]),
    "sharded": sim.Job(sim.FSDP(ranks=4), seed=6),
    "one_step": replace(BASE, steps=1),
    "one_slow_step": replace(BASE, steps=1, faults=[sim.SlowLoader(40)]),
    "lost": replace(BASE, faults=[sim.LostKernels(0, 1)]),
}
