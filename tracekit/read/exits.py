"""How the `collect` commands of a job were run and how they ended, as its manifest says."""

from pathlib import Path

import msgspec

from tracekit.read.discover import MANIFEST
from tracekit.read.live import read_record

KILLED = -9  # The manifest's `exit_status` for a collector that never learnt its job's.


class Exit(msgspec.Struct):
    exit_status: int | None = None  # negative for a signal; None while the command runs
    interrupted: bool = False  # whether `collect` itself was told to end
    recovered: bool = False  # whether a later command finished its work
    launched_at: float | None = None  # seconds since the Unix epoch
    exited_at: float | None = None
    oom_kills: int = 0  # processes that the kernel killed for lack of memory meanwhile
    early_signal: int = 0  # that killed a process before any had joined a process group or run a pass

    @property
    def is_unknown(self) -> bool:
        """Whether `collect` was killed before it learnt how the job ended."""
        return self.recovered and self.exit_status == KILLED


class _Options(msgspec.Struct):
    watch: int = 0


class _Manifest(msgspec.Struct):
    collectors: dict[str, Exit]
    options: _Options = msgspec.field(default_factory=_Options)


def watch_is_on(job_folder: Path) -> bool:
    manifest = read_record(job_folder / MANIFEST, _Manifest)
    return manifest is not None and manifest.options.watch > 0


def read_exits(job_folder: Path) -> list[Exit] | None:
    """None without a manifest that can be read."""
    manifest = read_record(job_folder / MANIFEST, _Manifest)
    return list(manifest.collectors.values()) if manifest else None
