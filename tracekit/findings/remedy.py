"""A piece of advice as data: its wording for a plain training loop, and for each framework's setting."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, NamedTuple

from tracekit.findings.setting import SETTINGS, Value
from tracekit.job.frameworks import frameworks, setting
from tracekit.job.job import Job
from tracekit.model.vocabulary.trainers import Framework


class Choice(NamedTuple):
    """A value for one of `SETTINGS`."""

    setting: str
    value: Value
    framework: Framework | None  # the one in whose terms it is advised

    @property
    def code(self) -> str:
        return SETTINGS[self.setting].written(self.value, self.framework)


class Advice(str):
    """Sentences that carry the settings which they advise. Join them with `sentences`, which keeps those."""

    choices: tuple[Choice, ...] = ()


def choices_in(advice: str) -> tuple[Choice, ...]:
    return advice.choices if isinstance(advice, Advice) else ()


@dataclass(frozen=True, eq=False)
class Remedy:
    """Each text is one or more whole sentences, with `{name}` where a value goes and `{{` for a brace.

    A job can use several frameworks at once, such as Hugging Face's Trainer over DeepSpeed. List first the
    one that controls the setting. An empty text says that the user of that framework can do nothing.

    tests/frameworks/test_advice.py reads the settings from a framework's text, and runs the framework with
    them. So a setting stands in backticks as the user would type it, or follows "raise" or "lower".
    """

    plain: str
    by_framework: Mapping[Framework, str] = field(default_factory=dict)
    caution: str = ""  # what it does to numerics or memory, whichever way it is set
    # The recorded setting, and the value of it which shows that the user has already done this.
    done_if: Mapping[Framework, tuple[str, object]] = field(default_factory=dict)
    # The `SETTINGS` that it changes. A text takes a value from here as `{name}`, so that the two agree.
    # With `...`, the rule gives the value to `for_job`, or leaves it out if it knows none.
    sets: Mapping[str, Value | EllipsisType] = field(default_factory=dict)

    def for_job(self, job: Job, **values: Any) -> str:
        """'' if there is nothing to do."""
        if any(setting(job, framework, name) == value for framework, (name, value) in self.done_if.items()):
            return ""
        framework = self.framework_of(job)
        text = self.plain if framework is None else self.by_framework[framework]
        if not text:
            return ""
        values |= {name: value for name, value in self.sets.items() if value is not ...}
        advice = Advice(sentences(text, self.caution).format(**values))
        choices = [Choice(name, values[name], framework) for name in self.sets if name in values]
        advice.choices = tuple(choice for choice in choices if choice.code)
        return advice

    def framework_of(self, job: Job) -> Framework | None:
        """The one whose wording the job gets."""
        in_use = frameworks(job)
        return next((framework for framework in self.by_framework if framework in in_use), None)


def sentences(*parts: str) -> str:
    """Whole sentences as one text. Empty parts are left out, and one that repeats is said once."""
    text = " ".join(dict.fromkeys(filter(None, parts)))
    choices = tuple(dict.fromkeys(choice for part in parts for choice in choices_in(part)))
    if not choices:
        return text
    advice = Advice(text)
    advice.choices = choices
    return advice


def now(job: Job, name: str, framework: Framework | None = None) -> str:
    """` (now 4)` for a number that `tracekit collect` noted; '' if it is unknown."""
    value = job.noted("settings").get(name) if framework is None else setting(job, framework, name)
    return f" (now {value:,.10g})" if isinstance(value, int | float) else ""
