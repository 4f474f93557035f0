"""Fixes for pauses of Python's garbage collector."""

from tracekit.findings.remedy import Remedy, sentences
from tracekit.job.job import Job
from tracekit.model.vocabulary.trainers import Framework

COLLECT_TOGETHER = Remedy(
    "Call `gc.disable()`, and then `gc.collect()` on all ranks at once, every few hundred steps.",
    {
        Framework.MEGATRON: "Collect on all ranks at once with `--manual-gc --manual-gc-interval 100`.",
        Framework.TORCHTITAN: "Collect less often by raising `garbage_collector.gc_freq`.",
    },
    caution="Memory that reference cycles hold is then freed later.",
)
COLLECT_LESS_OFTEN = Remedy(
    "Automatic collection is off, so the script calls `gc.collect()` itself. Call it less often.",
    {
        Framework.MEGATRON: "Collect less often by raising `--manual-gc-interval`.",
        Framework.TORCHTITAN: "Collect less often by raising `garbage_collector.gc_freq`.",
    },
    caution="Memory that reference cycles hold is then freed later.",
)


def for_gc(job: Job) -> str:
    settings = job.noted("settings")
    freeze = "Call `gc.freeze()` once the model is built, so that collections pass over start-up's objects."
    if settings.get("gc_frozen"):
        freeze = ""
    collect = COLLECT_LESS_OFTEN if settings.get("gc_enabled") is False else COLLECT_TOGETHER
    return sentences(freeze, collect.for_job(job))
