"""One of torch's debugging aids was left on."""

from dataclasses import dataclass

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import caused_by, mean_time_ns, part_of
from tracekit.findings.finding import Basis
from tracekit.findings.noise import exceeds_noise
from tracekit.findings.remedy import Remedy
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.account.ledger import mean_ns
from tracekit.job.account.needless import led_by_switch
from tracekit.job.counted_steps import mean_step_ns
from tracekit.job.job import Job
from tracekit.model.terms import HOST_CAUSES, Cause, Mode
from tracekit.summary.debug_aids import DebugAid
from tracekit.text import duration


@dataclass(frozen=True)
class _Mode:
    aids: tuple[DebugAid, ...]
    title: str  # with {cost}
    evidence: str  # with {calls}, and {time} for the host's time in them
    remedy: Remedy
    causes: tuple[Cause, ...]  # those that hold its cost
    knock_on: float = 1  # in a CPU trace, the most that it costs as a multiple of its own time


_MODES = (
    _Mode(
        aids=(DebugAid.NAN_CHECKS, DebugAid.TRACEBACKS),
        title="Autograd's anomaly detection is on, and costs {cost}",
        evidence="It formats a Python traceback for every operator, and checks {calls} gradients per step "
        "for NaN. The host spends {time} on that.",
        remedy=advice.NO_ANOMALY_DETECTION,
        causes=(Cause.HOST_DISPATCH,),
        knock_on=1.75,  # Switching it off in a small transformer gained 1.6 times the checks' time.
    ),
    _Mode(
        aids=(DebugAid.LAUNCH_BLOCKING,),
        title="Every launch waits for its kernel, as with `CUDA_LAUNCH_BLOCKING=1`, which costs {cost}",
        evidence="The host spends {time} per step in {calls} launches, and nothing overlaps with them.",
        remedy=Remedy(
            "Unset `CUDA_LAUNCH_BLOCKING` (on ROCm, `HIP_LAUNCH_BLOCKING` and `AMD_SERIALIZE_KERNEL`).",
            sets={"CUDA_LAUNCH_BLOCKING": None},
        ),
        causes=(Cause.HOST_DISPATCH, Cause.COMM_TRANSFER, Cause.DEVICE_GAP),
    ),
    _Mode(
        aids=(DebugAid.COLLECTIVE_CHECKS,),
        title="`TORCH_DISTRIBUTED_DEBUG=DETAIL` is set, and its checks cost {cost}",
        evidence="Before each of {calls} collectives per step, the ranks meet at a barrier and compare their "
        "shapes. The host spends {time} in those calls, some of it waiting for a later rank.",
        remedy=Remedy(
            "Unset `TORCH_DISTRIBUTED_DEBUG`, or set it to `INFO`.", sets={"TORCH_DISTRIBUTED_DEBUG": None}
        ),
        causes=(Cause.HOST_DISPATCH, Cause.COMM_TRANSFER),
    ),
    _Mode(
        aids=(DebugAid.SEARCH_FOR_UNUSED,),
        title="DDP's `find_unused_parameters=True` finds none, and costs {cost}",
        evidence="DDP walks the whole autograd graph after every forward pass, which takes {time} per step.",
        remedy=advice.NO_SEARCH,
        causes=(Cause.HOST_DISPATCH,),
    ),
)


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    if not any(len(file.summary.debug_aids) for file in job.files):
        return []
    rows = job.gather("debug_aids")
    suspects = (_suspect(job, cells, mode, rows[rows["aid"].isin(mode.aids)]) for mode in _MODES)
    return [suspect for suspect in suspects if suspect]


def _suspect(job: Job, cells: pd.DataFrame, mode: _Mode, rows: pd.DataFrame) -> Suspect | None:
    aid = Candidate(job, rows, "host_ns")
    cost_ns = _cost_ns(job, set(rows["aid"]), aid.time_ns) if aid.time_ns else 0
    if not exceeds_noise(job, cost_ns):
        return None
    calls = f"{aid.mean('calls'):,.0f}"
    holding = caused_by(cells, *mode.causes)
    setting = next(iter(mode.remedy.sets))
    up_to = "up to " if job.mode == Mode.GPU else ""
    return aid.named(
        "debug_mode",
        subject=setting,
        title=mode.title.format(cost=up_to + of_step(job, cost_ns)),
        evidence=mode.evidence.format(calls=calls, time=duration(aid.time_ns / 1000)),
        advice=mode.remedy.for_job(job),
        bound_ns=min(cost_ns * mode.knock_on if job.mode == Mode.CPU else cost_ns, mean_step_ns(job)),
        basis=Basis.BOUND,
        named_ns=cost_ns,
        why_more="the checks also push the model's data out of the CPU's caches",
        claim=part_of(holding, cost_ns / max(mean_time_ns(job, holding), 1)),
        sites=led_by_switch(job, setting, cost_ns, aid.sites),
        repair=None,
    )


def _cost_ns(job: Job, aids: set[int], host_ns: float) -> float:
    """The most by which the aids can lengthen the step. A GPU hides host time while it has work queued."""
    if job.mode != Mode.GPU:
        return host_ns
    idle_ns = mean_ns(job, *HOST_CAUSES)
    if DebugAid.LAUNCH_BLOCKING in aids:
        # The host and the GPU take turns. Side by side, the step would be as long as the longer of the two.
        return mean_step_ns(job) - max(mean_ns(job, Cause.COMPUTE, Cause.MEMORY), idle_ns)
    if DebugAid.NAN_CHECKS in aids:
        # Each check is a sync, so all of backward's dispatch leaves the GPU idle.
        return mean_ns(job, Cause.HOST_DISPATCH)
    return min(host_ns, idle_ns)
