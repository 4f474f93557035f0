"""A piece of advice as data: its wording for a plain training loop, and for each framework's setting."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tracekit.job.frameworks import frameworks
from tracekit.job.job import Job
from tracekit.model.vocabulary.trainers import Framework


@dataclass(frozen=True)
class Remedy:
    """Each text is one or more whole sentences, with `{name}` where a value goes and `{{` for a brace.

    A job can use several frameworks at once, such as Hugging Face's Trainer over DeepSpeed. List first the
    one that controls the setting.
    """

    plain: str
    by_framework: Mapping[Framework, str] = field(default_factory=dict)
    caution: str = ""  # what it does to numerics or memory, whichever way it is set

    def for_job(self, job: Job, **values: object) -> str:
        in_use = frameworks(job)
        fitting = (text for framework, text in self.by_framework.items() if framework in in_use)
        return sentences(next(fitting, self.plain), self.caution).format(**values)


def sentences(*parts: str) -> str:
    """Whole sentences as one text. Empty parts are left out, and one that repeats is said once."""
    return " ".join(dict.fromkeys(filter(None, parts)))


def now(job: Job, setting: str) -> str:
    """` (now 4)` for a number that `tracekit collect` noted; '' if it is unknown."""
    value = job.noted("settings").get(setting)
    return f" (now {value:g})" if isinstance(value, int | float) else ""
