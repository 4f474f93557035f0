"""What a run's traces cannot show. A time that reads as zero there is unknown, so no gate may rest on it."""

from tracekit.job.account.dispatch import host_rows
from tracekit.job.comm.waits import all_peers_seen, waits
from tracekit.job.job import Job
from tracekit.model.terms import Mode, Owner

# Each blind spot, with the end of the sentence "It cannot be judged, since the earlier run ...".
BLIND_SPOTS = {
    "collectives": "has several ranks, but holds no collective. Record steps that communicate, with CPU and "
    "CUDA activity.",
    "waits": "lacks some ranks, or its collectives could not be matched, so a wait cannot be told from a "
    "transfer. Record every rank with `tracekit collect`, or gate on `exposed_comm`, which holds both.",
    "gpu": "ran on a CPU, where there is no such time. Gate on `step`, a phase or `operator:NAME`.",
    "launches": "does not record which call launched its kernels. Record it with CPU and CUDA activity.",
    "operators": "holds no operators. Record it with CPU activity too.",
    "loader": "shows no data loader, so any wait for data counts as `host_dispatch`. Gate on that instead.",
}


def blind_spots(job: Job) -> list[str]:
    present = {
        "collectives": max(job.world_size or 1, len(job.ranks)) > 1 and waits(job).empty,
        "waits": not all_peers_seen(job),
        "gpu": job.mode == Mode.CPU,
        "launches": "no_launches" in job.features,
        "operators": "has_operators" not in job.features,
        "loader": not (host_rows(job)["owner"] == Owner.DATA_LOADER).any(),
    }
    return [name for name in BLIND_SPOTS if present[name]]
