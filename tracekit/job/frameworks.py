"""Which training frameworks run the job, and how are they set?"""

from tracekit.job.job import Job, once
from tracekit.model.vocabulary.trainers import SIGNS, Framework

# Libraries import these wherever they are installed, to offer them. Their import alone proves nothing.
_OFFERED_BY = {
    Framework.ACCELERATE: {"transformers"},
    Framework.DEEPSPEED: {"transformers", "accelerate", "lightning.pytorch", "pytorch_lightning"},
    Framework.MEGATRON: {"transformers", "accelerate"},
}
# These run the loop, so `collect` finds them on the stack if they are in use.
_OWN_THE_LOOP = {Framework.HF_TRAINER, Framework.LIGHTNING, Framework.TORCHTITAN}
_TORCH_WRAPPERS = {"ddp", "fsdp1", "fsdp2"}
UNKNOWN = object()  # None is a value that settings can have


@once
def frameworks(job: Job) -> frozenset[Framework]:
    """Those whose settings the user can reach. The Trainer makes its own `Accelerator`, which hides that."""
    found = _in_use(job)
    return found - {Framework.ACCELERATE} if Framework.HF_TRAINER in found else found


def setting(job: Job, framework: Framework, name: str) -> object:
    """What `tracekit collect` recorded for one of a framework's settings; `UNKNOWN` if nothing."""
    recorded = job.noted("frameworks").get(framework.value)
    return recorded.get(name, UNKNOWN) if isinstance(recorded, dict) else UNKNOWN


def whole_number(job: Job, framework: Framework, name: str) -> int:
    """A setting that counts something; 0 if it is unknown."""
    value = setting(job, framework, name)
    return value if isinstance(value, int) and value > 0 else 0


def _in_use(job: Job) -> frozenset[Framework]:
    """Those whose code is seen to run; if there is none, those that the job imported of its own accord."""
    seen = job.features.union(job.noted("frameworks"))
    running = {framework for framework in Framework if framework.value in seen}
    running |= _owners_of(_noted_modules(job, "running"))
    if running:
        return frozenset(running)
    imported = _noted_modules(job, "imported")
    found = {one for one in _owners_of(imported) if not imported & _OFFERED_BY.get(one, set())}
    if "running" in job.noted("settings"):
        found -= _OWN_THE_LOOP
    if job.features & _TORCH_WRAPPERS:  # DeepSpeed's engine reduces gradients itself
        found.discard(Framework.DEEPSPEED)
    return frozenset(found)


def _noted_modules(job: Job, key: str) -> set[str]:
    listed = job.noted("settings").get(key)
    return {name for name in listed if isinstance(name, str)} if isinstance(listed, list) else set()


def _owners_of(modules: set[str]) -> set[Framework]:
    return {framework for framework, signs in SIGNS.items() if modules.intersection(signs.modules)}
