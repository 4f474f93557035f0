"""What is to be compared, and within which limits."""

import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tracekit.errors import TracekitError
from tracekit_collectors.protocol.trial import EARLY_STEP, LEAST_STEPS

# The first round fills the caches and is left out. An interval needs three more.
LEAST_ROUNDS = 4
MOST_ROUNDS = 30
# Without a budget, rounds go on for this long, and slow jobs still get this many.
USUAL_SECONDS, USUAL_ROUNDS = 300.0, 6
# The first launch of each command trains for this long, to show changes that set in late.
FIRST_ROUND_SECONDS = 8.0
LEAST_WARMUP = EARLY_STEP + 1  # The step after the early sample of the parameters pays for it.

# What these start does not inherit our environment, so it could be neither guarded nor ended.
STARTS_ELSEWHERE = (
    *("ssh", "pdsh", "sbatch", "qsub", "bsub"),
    *("docker", "podman", "kubectl", "sudo", "tmux", "screen"),
)
_SHELL_WORD = re.compile(r"[\w./+-]+")


@dataclass(frozen=True)
class Variant:
    """A command that is one string goes to the shell. `environment` is added to our own."""

    name: str
    command: Sequence[str] | str
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def words(self) -> list[str]:
        return shlex.split(self.command) if isinstance(self.command, str) else list(self.command)

    def check(self) -> None:
        try:
            words = self.words
        except ValueError as error:
            raise TracekitError(f"Command {self.name} cannot be read ({error}). Check its quotes.") from None
        if not words:
            raise TracekitError(f"Command {self.name} is empty. Give the job as you run it, in quotes.")
        starts = [word for before, word in zip(["&&", *words], words, strict=False) if before in ("&&", ";")]
        for program in (Path(word).name for word in starts):
            if program in STARTS_ELSEWHERE:
                raise TracekitError(
                    f"Command {self.name} starts the job through {program}, where a trial could not be kept "
                    "from writing checkpoints. Run tracekit inside the container, allocation or host."
                )
        if (
            not isinstance(self.command, str)
            and _SHELL_WORD.fullmatch(words[0])
            and not shutil.which(words[0])
        ):
            raise TracekitError(f"There is no program {words[0]}. Give the job as you run it.")


@dataclass(frozen=True)
class Settings:
    budget_s: float | None = None
    allow_numerics: bool = False
    most_rounds: int = MOST_ROUNDS
    steps: int | None = None  # per launch, with the warm-up
    warmup: int | None = None
    first_round_s: float = FIRST_ROUND_SECONDS
    step_on: str = "auto"
    writable: Sequence[Path] = ()
    hang_after_s: float | None = None

    def __post_init__(self) -> None:
        for option, seconds in (("--budget", self.budget_s), ("--hang-after", self.hang_after_s)):
            if seconds is not None and not 0 < seconds < float("inf"):
                raise TracekitError(f"{option} is {seconds:g}. Give a number of seconds above 0.")
        if self.warmup is not None and self.warmup < LEAST_WARMUP:
            raise TracekitError(f"--warmup is {self.warmup}. Give at least {LEAST_WARMUP} steps.")
        if self.steps is not None and self.steps < self.least_steps:
            raise TracekitError(
                f"--steps is {self.steps}, and includes the warm-up. Give at least {self.least_steps}."
            )

    @property
    def least_steps(self) -> int:
        return LEAST_STEPS + (self.warmup or LEAST_WARMUP) - LEAST_WARMUP
