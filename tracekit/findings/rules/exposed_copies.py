"""Data is copied to, from or within the GPU while no kernel runs."""

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import caused_by
from tracekit.findings.finding import Basis
from tracekit.findings.remedy import Remedy, sentences
from tracekit.findings.spots import is_large
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.account.ledger import mean_ns
from tracekit.job.counted_steps import per_rank, per_step, weights
from tracekit.job.job import Job
from tracekit.model.frames import passing
from tracekit.model.terms import Cause
from tracekit.model.vocabulary.kernel_names import copy_direction
from tracekit.text import duration, size

_WORDS = {"host_to_device": "uploads", "device_to_host": "downloads"}
_SUMS = ["calls", "device_ns", "exposed_ns", "size_bytes", "sized", "sized_ns", "side_stream_ns"]
# Below this size a copy's fixed cost of some 10 us exceeds its time on a link of 10 GB/s or more.
_SMALL_BYTES = 100_000
# Of the copies' time. Offloaded activations come back in backward, which is half of it.
_OFFLOADED_SHARE = 0.25

_SIDE_STREAM = "on a side stream, with `non_blocking=True`, while the current step computes"
UPLOAD_AHEAD = Remedy(f"Upload the next batch {_SIDE_STREAM}.")
WAIT_LATER = Remedy(
    "The copies already have a stream of their own, but nothing computes beside them. Start them earlier, "
    "and wait for that stream only where their data is needed."
)
COPY_LESS = Remedy(
    "Remove the calls of `clone()` and `copy_()` whose result could be a view, or could be written in place. "
    "Inputs of a CUDA graph are copied too, unless they are written straight into its static tensors. "
    "`--show kernels` gives the operator behind each copy."
)
UPLOAD_LESS = Remedy(
    "Upload less: keep constant tensors on the GPU, and convert compact types such as uint8 there."
)
DOWNLOAD_ASIDE = Remedy(
    f"Reduce results on the GPU before you fetch them, or copy them into a pinned buffer {_SIDE_STREAM}."
)
JOIN_COPIES = Remedy("Join the small tensors into one before they are copied, or create them on the GPU.")


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    rows = job.gather("copies")
    rows = rows[weights(job, rows["step_index"]) > 0]
    copying = caused_by(cells, Cause.MEMORY)

    def going(*ways: str) -> Candidate:
        return Candidate(job, copying[passing(copying["kernel"], lambda name: copy_direction(name) in ways)])

    crossing, within = going("HtoD", "DtoH"), going("DtoD")
    return [
        *_between_host_and_gpu(job, crossing, rows[rows["direction"].isin(_WORDS)]),
        *_within_gpu(job, within, rows[rows["direction"] == "device_to_device"]),
    ]


def _within_gpu(job: Job, exposed: Candidate, rows: pd.DataFrame) -> list[Suspect]:
    if not is_large(exposed):  # Healthy jobs copy gradients into buckets, and inputs into CUDA graphs.
        return []
    copies = pd.Series({name: per_rank(job, rows, name).mean() for name in _SUMS})
    return [
        exposed.named(
            "exposed_copies",
            title=f"The GPU copies tensors within its own memory for {of_step(job, exposed.time_ns)}",
            evidence=_evidence("these", copies),
            subject="within_gpu",
            advice=COPY_LESS.for_job(job),
            basis=Basis.BOUND,
        )
    ]


def _between_host_and_gpu(job: Job, exposed: Candidate, rows: pd.DataFrame) -> list[Suspect]:
    if not exposed.exceeds_noise:
        return []
    kinds = per_step(job, rows, ["direction", "host_memory"], _SUMS).set_index(["direction", "host_memory"])
    kinds = kinds.sort_values("exposed_ns", ascending=False) / len(job.ranks)
    (direction, memory), leader = kinds.index[0], kinds.iloc[0]
    what = _WORDS[direction]
    if memory:
        what += f" {'from' if direction == 'host_to_device' else 'to'} {memory} memory"

    compute_ns = mean_ns(job, Cause.COMPUTE)
    outlasts_compute = kinds["device_ns"].sum() > compute_ns
    evidence = _evidence(what, leader)
    if outlasts_compute:
        evidence += f" Compute takes only {duration(compute_ns / 1000)}, so overlap alone cannot hide them."
    return [
        exposed.named(
            "exposed_copies",
            title=f"The GPU computes nothing during copies for {of_step(job, exposed.time_ns)}, "
            f"mostly {what}",
            evidence=evidence,
            advice=_advice(job, rows, direction, memory, leader, outlasts_compute),
            basis=Basis.BOUND,
        )
    ]


def _evidence(what: str, copies: "pd.Series[float]") -> str:
    text = f"Per step, {what} take {duration(copies['device_ns'] / 1000)} in {copies['calls']:,.0f} "
    text += "copy" if round(copies["calls"]) == 1 else "copies"
    if copies["sized_ns"] > 0:
        rate = copies["size_bytes"] / copies["sized_ns"]
        text += f", and move {size(copies['size_bytes'])} at {rate:.1f} GB/s"
    return text + "."


def _advice(
    job: Job,
    rows: pd.DataFrame,
    direction: str,
    memory: str,
    leader: "pd.Series[float]",
    outlasts_compute: bool,
) -> str:
    if 0 < leader["size_bytes"] < _SMALL_BYTES * leader["sized"]:
        return JOIN_COPIES.for_job(job)
    if rows["offloading_ns"].sum() > _OFFLOADED_SHARE * rows["launched_ns"].sum():
        settings = {"fsdp2": ": drop `CPUOffloadPolicy`", "fsdp1": ": drop `CPUOffload(offload_params=True)`"}
        how = next((text for wrapper, text in settings.items() if wrapper in job.features), "")
        return advice.OFFLOAD_LESS.for_job(job, how=how)
    on_side_stream = leader["side_stream_ns"] > leader["device_ns"] / 2
    if direction == "device_to_host":
        return (WAIT_LATER if on_side_stream and memory == "pinned" else DOWNLOAD_ASIDE).for_job(job)
    return sentences(
        advice.PIN_UPLOADS.for_job(job) if memory != "pinned" else "",
        UPLOAD_LESS.for_job(job) if outlasts_compute else "",
        (WAIT_LATER if on_side_stream else UPLOAD_AHEAD).for_job(job),
    )
