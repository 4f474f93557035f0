"""Brings the ranks' live folders, with their step logs and dumps, from the staging folder to the job's."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tracekit.read.collected.staging import StagedJob
from tracekit.read.live import LIVE, LiveRank, live_rank
from tracekit_collectors.protocol.live import EXIT, staged_exit

# A job that is over sooner and leaves no trace, as in a test suite, gets no folder of its own.
SHORTEST_JOB_SECONDS = 2.0


class LiveFolders:
    """Those of one job's ranks on this node."""

    def __init__(self, job: StagedJob, staging: Path, tell: Callable[[str], None]) -> None:
        self.job = job
        self.home: Path | None = None  # the job's folder, once a rank's is in it
        self._staging = staging
        self._tell = tell
        self._placed: dict[int, Path] = {}
        self._has_warned = False

    def staged(self) -> dict[int, Path]:
        paths = {
            rank: self._staging / status["live"]
            for rank, status in self.job.ranks.items()
            if "live" in status
        }
        return {rank: path for rank, path in paths.items() if rank not in self._placed and path.is_dir()}

    def take_exits(self) -> None:
        """Gives each rank's folder what its launcher has noted of its end."""
        folders = self._placed | self.staged()
        for number, folder in folders.items():
            status = self.job.ranks[number]
            noted = self._staging / staged_exit(status["host"], status["pid"])
            if noted.exists() and (rank := live_rank(folder)) and rank.heartbeat.pid == status["pid"]:
                with suppress(OSError):
                    noted.rename(folder / EXIT)

    def are_due(self, *, however_short: bool = False, was_killed: bool = False) -> bool:
        """Not before the first step, since the script may want to create the output folder itself."""
        staged = self.staged()
        if staged and (self.home is not None or any(self.job.files.values())):
            return True
        for number, rank in ((number, live_rank(path)) for number, path in staged.items()):
            if rank is not None:
                has_lasted = rank.heartbeat.time - self.job.ranks[number]["began"] >= SHORTEST_JOB_SECONDS
                has_failed = however_short and (was_killed or rank.failure or rank.reaped)
                if (
                    rank.has_stalled
                    or has_failed
                    or (rank.heartbeat.step > 0 and (has_lasted or however_short))
                ):
                    return True
        return False

    def place(self, home: Path) -> None:
        """Called under the folder's lock. Nothing that is there already is replaced."""
        self.home = home
        for rank, staged in self.staged().items():
            target = self._placed[rank] = home / LIVE / f"rank{rank}"
            try:
                target.parent.mkdir(exist_ok=True)
                if os.path.lexists(target):
                    raise FileExistsError(f"{target} exists")
                staged.rename(target)
            except OSError as error:
                if not self._has_warned:
                    self._tell(f"warning: the step log and any hang of rank {rank} cannot be shown: {error}")
                self._has_warned = True

    def placed_ranks(self) -> dict[int, LiveRank]:
        """A later run may have moved ours aside, and put its own ranks in their place."""
        found = {number: live_rank(path) for number, path in self._placed.items()}
        return {
            n: rank for n, rank in found.items() if rank and rank.heartbeat.pid == self.job.ranks[n]["pid"]
        }

    def has_failed(self) -> bool:
        return any(rank.failure or rank.reaped for rank in self.placed_ranks().values())

    def has_stalled(self) -> bool:
        return any(rank.has_stalled for rank in self.placed_ranks().values())
