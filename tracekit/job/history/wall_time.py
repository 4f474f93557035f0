"""Where the hours go: the job's wall time, from launch to exit, by what the job was doing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from tracekit.model.table import Table
from tracekit.read.exits import Exit
from tracekit.read.live import LiveRank, WallTotals
from tracekit.text import duration

PART_WORDS = {
    "start_up": "start-up",
    "training": "training steps",
    "evaluation": "evaluation",
    "generation": "generation",
    "checkpoints": "checkpoints",
    "epoch_start": "the start of each epoch",
    "stalls": "stalls",
    "profiling": "profiling",
    "shutdown": "shutdown",
}
# A rank that does one of these alone knows why the job stands still. To its peers, it is a stall.
_KNOWN_WORK = ("evaluation", "generation", "checkpoints", "epoch_start")
_FEWEST_STEPS = 20  # A shorter job is a trial, and all start-up.
_PARTS_NAMED, _LEAST_NAMED = 3, 0.01

_NO_TOTALS = "The job kept no totals. `tracekit collect` keeps them, unless given --no-step-log."
WALL_TIME = Table(
    "wall_time",
    "Where the job's wall time went, from launch to exit or until now. The parts add up to it.",
    {
        "part": "`start_up`, `training`, `evaluation`, `generation`, `checkpoints`, `epoch_start`, `stalls`, "
        "`profiling` or `shutdown`.",
        "time_us": "The time in that part.",
        "share": "That time as a share of the wall time.",
    },
    _NO_TOTALS,
)

START_UP_WORDS = {
    "imports": "launching and imports",
    "loading": "loading and the rest",
    "compiling": "compiling",
    "first_batch": "the first batch",
}
START_UP = Table(
    "start_up",
    "The parts of the job's start-up. They add up to `start_up` in `wall_time`.",
    {
        "part": "`imports`, with the launcher; `compiling`, by torch.compile; `first_batch`, of a "
        "DataLoader; and `loading`, the rest: the model, the data, the process group and the first passes.",
        "time_us": "The time in that part.",
        "share": "That time as a share of the wall time.",
    },
    _NO_TOTALS,
)


@dataclass(frozen=True)
class WallTime:
    part_us: Mapping[str, float]  # for each of PART_WORDS
    counts: Mapping[str, int]  # of the steps that held each part
    steps: int
    rank: int  # whose clock it is
    is_over: bool
    totals: WallTotals  # as that rank kept them
    before_torch_us: float  # from the launch until it had imported torch

    @property
    def total_us(self) -> float:
        return sum(self.part_us.values())

    @property
    def is_worth_telling(self) -> bool:
        return self.steps >= _FEWEST_STEPS

    def share(self, part: str) -> float:
        return self.part_us[part] / max(self.total_us, 1)

    @property
    def start_up_us(self) -> dict[str, float]:
        seconds = self.totals.start_up
        measured_us = {
            "compiling": 1e6 * seconds.get("compiling", 0),
            "first_batch": 1e6 * self.totals.before_first_step.get("epoch_start", 0),
            "imports": self.before_torch_us + 1e6 * seconds.get("imports", 0),
            "loading": math.inf,
        }
        left_us, part_us = self.part_us["start_up"], {}
        for part, us in measured_us.items():
            part_us[part] = min(max(us, 0), left_us)
            left_us -= part_us[part]
        return {part: part_us[part] for part in START_UP_WORDS}

    def moved(self, us: float, source: str, part: str, count: int | None = None) -> "WallTime":
        us = min(us, self.part_us[source])
        changed = {source: self.part_us[source] - us}
        changed[part] = changed.get(part, self.part_us[part]) + us
        counts = {part: max(self.counts.get(part, 0), count or 0)}
        return replace(self, part_us={**self.part_us, **changed}, counts={**self.counts, **counts})


def wall_time_of(ranks: Mapping[int, LiveRank], commands: Sequence[Exit], hung: bool) -> WallTime | None:
    """`commands` are those that ran this job and no other. Without them, it is timed from `import torch`."""
    totals = {number: rank.heartbeat.wall for number, rank in ranks.items() if rank.heartbeat.wall}
    if not totals:
        return None
    number = max(totals, key=lambda number: _known_seconds(totals[number]))
    own, beat = totals[number], ranks[number].heartbeat
    seconds = {part: own.seconds.get(part, 0.0) for part in PART_WORDS}
    seconds["training"] = max(own.elapsed_s - sum(seconds.values()), 0.0)

    launches = [command.launched_at for command in commands if command.launched_at is not None]
    before_torch = max(beat.time - own.elapsed_s - min(launches), 0.0) if launches else 0.0
    seconds["start_up"] += before_torch
    exits = [command.exited_at for command in commands if command.exited_at is not None]
    if exits and len(exits) == len(commands):
        seconds["shutdown"] += max(max(exits) - beat.time, 0.0)
    if hung:
        seconds["stalls"], seconds["shutdown"] = seconds["stalls"] + seconds["shutdown"], 0.0
    part_us = {part: value * 1e6 for part, value in seconds.items()}
    return WallTime(
        part_us, own.counts, own.steps, number, beat.ended or bool(exits), own, 1e6 * before_torch
    )


def _known_seconds(totals: WallTotals) -> float:
    return sum(totals.seconds.get(part, 0.0) for part in _KNOWN_WORK)


def wall_time(wall: WallTime | None) -> pd.DataFrame:
    if wall is None:
        return WALL_TIME.frame()
    return WALL_TIME.frame(
        [{"part": part, "time_us": us, "share": wall.share(part)} for part, us in wall.part_us.items()]
    )


def start_up(wall: WallTime | None) -> pd.DataFrame:
    if wall is None:
        return START_UP.frame()
    parts = wall.start_up_us.items()
    return START_UP.frame(
        [{"part": part, "time_us": us, "share": us / max(wall.total_us, 1)} for part, us in parts]
    )


def long_duration(us: float) -> str:
    """As `duration`, with minutes and hours."""
    if us >= 7200e6:
        return f"{us / 3600e6:,.1f} h"
    return f"{us / 60e6:.1f} min" if us >= 300e6 else duration(us)


def wall_time_text(wall: WallTime) -> str:
    """One sentence: the share that trained, and the largest other parts."""
    others = sorted((part for part in PART_WORDS if part != "training"), key=wall.share, reverse=True)
    named = [
        f"{PART_WORDS[part]} {wall.share(part):.0%}"
        for part in others[:_PARTS_NAMED]
        if wall.share(part) >= _LEAST_NAMED
    ]
    total = f"the job's {long_duration(wall.total_us)}{'' if wall.is_over else ' so far'}"
    rest = f"; {', '.join(named)}" if named else ""
    return f"Training steps took {wall.share('training'):.0%} of {total}{rest}."


def shown_rows(wall: WallTime) -> pd.DataFrame:
    """The parts that took any time, in words. Those of start-up follow it."""
    total_us, parts = max(wall.total_us, 1), [(PART_WORDS[part], us) for part, us in wall.part_us.items()]
    within = wall.start_up_us.items() if wall.totals.start_up else ()
    parts[1:1] = [(f"- {START_UP_WORDS[part]}", us) for part, us in within if us >= _LEAST_NAMED * total_us]
    return pd.DataFrame(
        {"Where the hours go": words, "time": long_duration(us), "share": us / total_us}
        for words, us in parts
        if us
    )
