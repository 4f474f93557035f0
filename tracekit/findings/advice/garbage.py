"""Fixes for pauses of Python's garbage collector."""

from tracekit.findings.remedy import Remedy, sentences
from tracekit.job.job import Job
from tracekit.model.vocabulary.trainers import Framework

FREEZE_OBJECTS = Remedy(
    "Call `gc.freeze()` once the model is built, so that collections pass over start-up's objects.",
    sets={"gc_freeze": True},
)
COLLECT_TOGETHER = Remedy(
    "Call `gc.disable()`, and then `gc.collect()` on all ranks at once, every {gc_interval} steps.",
    {
        Framework.MEGATRON: "Collect on all ranks at once with `--manual-gc --manual-gc-interval "
        "{gc_interval}`.",
        Framework.TORCHTITAN: "Collect less often by raising `garbage_collector.gc_freq`.",
    },
    caution="Memory that reference cycles hold is then freed later.",
    sets={"gc_interval": 100},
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
    freeze = "" if settings.get("gc_frozen") else FREEZE_OBJECTS.for_job(job)
    collect = COLLECT_LESS_OFTEN if settings.get("gc_enabled") is False else COLLECT_TOGETHER
    return sentences(freeze, collect.for_job(job))
