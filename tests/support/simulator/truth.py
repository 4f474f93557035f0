"""What really happened in a simulated job, on the one true clock and whatever the files lost."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean


@dataclass(frozen=True)
class Phase:
    """The device work that one phase launched. Its span runs from the first start to the last end."""

    span_us: float
    compute_us: float
    exposed_comm_us: float


@dataclass(frozen=True)
class Step:
    """A step ends with the later of its host and its device work, and begins where the last one ended.

    `compute_us` is a union. `wait_us` and `transfer_us` are sums over the step's `collectives`
    (send/recv included), hidden or not.
    """

    duration_us: float
    compute_us: float
    exposed_comm_us: float
    collectives: int
    wait_us: float
    transfer_us: float
    phases: dict[str, Phase]


@dataclass(frozen=True)
class Truth:
    steps: list[list[Step]]  # by rank, then in order
    files: list[Path]

    @property
    def mean_step_us(self):
        return fmean(step.duration_us for rank in self.steps for step in rank)


def measure(host):
    by_step = defaultdict(list)
    for work in host.launched:
        by_step[work.call.step].append(work)
    steps, end = [], 0
    for number, marker in enumerate(host.markers):
        launched = by_step[number]
        start = max(end, marker.start) if number == host.job.warmup else end
        end = max(marker.end, *(work.end for work in launched))
        if number >= host.job.warmup:
            steps.append(_step(end - start, launched))
    return steps


def _step(duration, launched):
    compute = [work for work in launched if work.kind == "kernel" and not work.meeting]
    comm = [work for work in launched if work.meeting]
    computing = _covered_us(compute)
    phases = {}
    for name in dict.fromkeys(work.phase for work in launched):
        own = [work for work in launched if work.phase == name]
        phases[name] = Phase(
            span_us=(max(work.end for work in own) - min(work.start for work in own)) / 1000,
            compute_us=_covered_us([work for work in compute if work.phase == name]),
            exposed_comm_us=_covered_us(compute + [work for work in comm if work.phase == name]) - computing,
        )
    return Step(
        duration_us=duration / 1000,
        compute_us=computing,
        exposed_comm_us=_covered_us(compute + comm) - computing,
        collectives=len(comm),
        wait_us=sum(work.waited for work in comm) / 1000,
        transfer_us=sum(work.end - work.start - work.waited for work in comm) / 1000,
        phases=phases,
    )


def _covered_us(works):
    covered = reached = 0
    for start, end in sorted((work.start, work.end) for work in works):
        covered += max(0, end - max(start, reached))
        reached = max(reached, end)
    return covered / 1000
