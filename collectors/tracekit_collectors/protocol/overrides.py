"""The settings that `tune` has a job take in place of its own, and what the job reports back about them."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

OVERRIDES_VARIABLE = "TRACEKIT_OVERRIDES"
RANDOM_DRAWS = "random_draws"  # in place of a setting: a dataset drew from the global random generators


@dataclass(frozen=True)
class Overrides:
    values: dict[str, Any]  # by setting
    effects_file: str  # where every process appends its effects
    same_draws: bool = False  # A batch gets the same random numbers in whichever process it is made.

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Overrides:
        return cls(**json.loads(text))


class Place(NamedTuple):
    """The innermost line of the user's code; none for a variable that the process inherited."""

    file: str = ""
    line: int = 0
    through_library: bool = False  # A library, such as a trainer, made the call for that line.


class Effect(NamedTuple):
    """One thing that an override changed in the running job, or refused to."""

    setting: str
    value: Any  # what the job got, which may be more cautious than what was asked for
    text: str  # the edit at that place that would do the same, or else the reason for the refusal
    place: Place = Place()
    refused: bool = False


def append_effect(file: str, effect: Effect) -> None:
    """One short write, so that the lines of several processes do not mix."""
    descriptor = os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, f"{json.dumps(effect)}\n".encode())
    finally:
        os.close(descriptor)


def read_effects(file: str) -> list[Effect]:
    """Each once, in the order in which they first happened."""
    if not os.path.exists(file):
        return []
    with open(file, encoding="utf-8") as lines:
        effects = [Effect(*json.loads(line)) for line in dict.fromkeys(lines) if line.endswith("\n")]
    return [effect._replace(place=Place(*effect.place)) for effect in effects]
