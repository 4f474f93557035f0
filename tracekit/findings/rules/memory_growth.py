"""Memory that grows with every step, so that a long enough job runs out."""

from collections import defaultdict
from collections.abc import Sequence

from tracekit.findings.advice import keeping
from tracekit.findings.finding import MEMORY_GROWTH, Finding
from tracekit.findings.remedy import sentences
from tracekit.job.memory.growth import Growth, place_in_process
from tracekit.text import rank_list, size
from tracekit_collectors.protocol.memory_log import HOST, WORKERS

_UNEXPLAINED = {
    HOST: "Look in a library's cache or in native code, as with `memray run --native`. If the inputs' shapes "
    "vary, the heap may be fragmenting: rerun with MALLOC_MMAP_THRESHOLD_=65536, which would end the growth.",
    WORKERS: "If the dataset is a large list or dict of Python objects, each worker copies what it "
    "reads: hold it in NumPy arrays or Arrow. Otherwise look for what `__getitem__` leaves open.",
}
_UNEXPLAINED_ON_GPU = (
    "Call `torch.cuda.memory._record_memory_history()`, dump a snapshot late in the job, and give that to "
    "`tracekit analyze`, which lists the lines that hold most."
)


def findings(growths: Sequence[Growth]) -> list[Finding]:
    """One for each sort of place and keeper. It describes the rank that runs out first."""
    alike: dict[tuple[str, str], list[Growth]] = defaultdict(list)
    for growth in growths:
        cause = growth.place if growth.place in (HOST, WORKERS) else "device"
        alike[cause, growth.keepers[0].name if growth.keepers else ""].append(growth)
    return [_finding(cause, own) for (cause, _), own in alike.items()]


def advice_on(growth: Growth) -> str:
    fixes = [keeping.release(keeper, growth.place) for keeper in growth.keepers[:2]]
    return sentences(*fixes) or _UNEXPLAINED.get(growth.place, _UNEXPLAINED_ON_GPU)


def _finding(cause: str, growths: list[Growth]) -> Finding:
    first, ranks = growths[0], list(dict.fromkeys(growth.rank for growth in growths))
    end = ""
    if first.runs_out_at is not None and not first.has_run_out:
        end = f", and at that rate runs out by about step {_rounded(first):,}"
    verb = "keeps it" if first.is_accounted_for else "is the likely cause"
    kept = "".join(f": {keeping.with_line(keeper)} {verb}" for keeper in first.keepers[:1])
    place = keeping.place_name(first.place).replace("its", "the")
    rate = size(first.trend.bytes_per_step)
    return Finding(
        kind=MEMORY_GROWTH,
        cause=cause,
        ranks=ranks,
        title=f"On {rank_list(ranks)}, {place} grows by {rate} per step{end}{kept}",
        evidence=_evidence(first),
        advice=advice_on(first),
        sites=keeping.lines_of(first.keepers),
        subject=first.keepers[0].name if first.keepers else "",
    )


def _rounded(growth: Growth) -> int:
    """The steps that are left are known to two digits."""
    left = (growth.runs_out_at or 0) - growth.trend.last_step
    return round(growth.runs_out_at or 0, min(2 - len(str(left)), 0))


def _evidence(growth: Growth) -> str:
    trend, where = growth.trend, place_in_process(growth.place)
    parts = [
        f"From step {trend.first_step:,} to step {trend.last_step:,} it rose by {size(trend.grown_bytes)} to "
        f"{size(growth.used_bytes)} on rank {growth.rank}, and did not level off."
    ]
    if growth.census is not None:
        within = " in one worker" if growth.place == WORKERS else ""
        parts += [
            f"At step {growth.census.step:,}, {keeping.name_of(keeper)} held "
            f"{keeping.content_text(keeper, where)}{within}."
            for keeper in growth.keepers[:2]
        ]
    if not growth.keepers:
        parts.append("No variable of the job was seen to grow with it, so the line is unknown.")
    elif not growth.is_accounted_for:
        parts.append(
            "That is little, but small tensors that stay can keep the heap from reusing large blocks."
        )
    return sentences(*parts)
