"""What to record, and when. Shared by the parent and the job, so it does not import torch."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass

_STEP_ON = re.compile(r"auto|(optimizer|backward|pipeline|forward)(:[1-9][0-9]{0,8})?")
LONGEST_HANG_AFTER = 7 * 24 * 3600


@dataclass(frozen=True)
class Options:
    skip: int = 0
    wait: int = 2
    warmup: int = 1
    active: int = 3
    repeat: int = 1
    ranks: list[int] | None = None
    step_on: str = "auto"
    shapes: bool = True
    stacks: bool = False
    memory: bool = False
    stop: bool = False
    lines: bool = True
    inspect: bool = True
    step_log: bool = True
    watchdog: bool = True
    hang_after: float | None = None  # seconds; None goes by the usual step
    watch: int = 0  # the most windows that the parent may add when steps become slower

    def __post_init__(self) -> None:
        for name, least in (
            ("skip", 0),
            ("wait", 0),
            ("warmup", 0),
            ("active", 1),
            ("repeat", 1),
            ("watch", 0),
        ):
            value = getattr(self, name)
            if not isinstance(value, int) or value < least:
                raise ValueError(f"{name} is {value!r}; give a whole number of at least {least}")
        if self.repeat > 1 and self.wait + self.warmup == 0:
            raise ValueError(
                "windows that touch can crash torch's profiler; give wait or warmup at least 1, "
                "or record one longer window"
            )
        if self.hang_after is not None and not 0 < self.hang_after <= LONGEST_HANG_AFTER:
            raise ValueError(f"hang_after is {self.hang_after!r}; give the seconds, above 0 and up to a week")
        if self.hang_after is not None and not self.watchdog:
            raise ValueError("hang_after needs the watchdog; leave it switched on")
        if self.watch and (self.stop or not self.step_log):
            raise ValueError(
                "watch needs the step log and a job that goes on; leave the log on, and stop off"
            )
        if not _STEP_ON.fullmatch(self.step_on):
            raise ValueError(
                f"{self.step_on!r} is no step rule; use auto, optimizer, backward, pipeline or forward, "
                "the last four with an optional count, as in backward:2"
            )

    @property
    def first_recorded(self) -> int:
        """Steps count from 0. Nothing marks the start of step 0, so it is never recorded."""
        return max(self.skip + self.wait + self.warmup, 1)

    def records(self, rank: int) -> bool:
        return self.ranks is None or rank in self.ranks

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Options:
        return cls(**json.loads(text))
