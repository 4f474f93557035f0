"""Runs a command with the collector inside each of its Python processes."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tracekit_collectors
from tracekit.collect.command import Command
from tracekit.collect.publish import Published, Publisher
from tracekit.collect.redact import redact
from tracekit.errors import TracekitError
from tracekit_collectors.protocol.launch import OPTIONS_VARIABLE, STAGING_VARIABLE
from tracekit_collectors.protocol.options import Options
from tracekit_collectors.protocol.status import reporting_processes

BOOT_FOLDER = Path(tracekit_collectors.__file__).parent / "boot"  # with our `sitecustomize`
POLL_SECONDS = 0.5  # Traces appear about this soon after the ranks have written them.
MOST_RANKS = 16384  # The list travels in an environment variable.


@dataclass
class Result:
    status: int  # negative for a signal
    interrupted: bool
    published: Published


def checked_options(ranks: Iterable[int] | None, **others: Any) -> Options:
    try:
        chosen = None if ranks is None else sorted({int(rank) for rank in ranks})
        if chosen is not None and (not 0 < len(chosen) <= MOST_RANKS or chosen[0] < 0):
            raise ValueError(f"give 1 to {MOST_RANKS} ranks, none negative, or leave ranks out to record all")
        return Options(ranks=chosen, **others)
    except (TypeError, ValueError) as error:
        raise TracekitError(str(error)) from None


def job_environment(environment: dict[str, str], options: Options, staging: Path) -> dict[str, str]:
    path = os.pathsep.join(filter(None, [str(BOOT_FOLDER), environment.get("PYTHONPATH")]))
    return environment | {
        "PYTHONPATH": path,
        OPTIONS_VARIABLE: options.to_json(),
        STAGING_VARIABLE: str(staging),
    }


def collect(
    command: Sequence[str], output: Path, options: Options, run_id: str | None, tell: Callable[[str], None]
) -> Result:
    environment = dict(os.environ)
    publisher = None
    try:
        publisher = Publisher(output, options, redact(command, environment), tell, run_id, _launcher_key())
    except OSError as error:
        tell(f"warning: cannot write to {output} ({error.strerror}); the job runs unprofiled. Try another -o")
    else:
        environment = job_environment(environment, options, publisher.staging.path)
    try:
        try:
            job = Command(command, environment)
        except OSError as error:
            tell(f"error: cannot run {redact(command, environment)[0]}: {error.strerror}")
            return Result(127 if isinstance(error, FileNotFoundError) else 126, False, Published())
        try:
            if publisher is None:
                return Result(job.wait(), job.interrupted, Published())
            return _follow(job, publisher)
        finally:
            job.close()
    finally:
        if publisher is not None:
            publisher.staging.remove()


def _follow(job: Command, publisher: Publisher) -> Result:
    publisher.start(POLL_SECONDS)
    status = job.wait(ranks=lambda: reporting_processes(str(publisher.staging.path)))
    published = publisher.finish(status, interrupted=job.interrupted)
    return Result(status, job.interrupted, published)


def _launcher_key() -> str | None:
    """Collectors that one srun, mpirun or torchrun started share a run without being told."""
    for names in (
        ("SLURM_JOB_ID", "SLURM_STEP_ID"),
        ("PMIX_NAMESPACE",),
        ("TORCHELASTIC_RUN_ID", "MASTER_PORT"),
    ):
        if all(name in os.environ for name in names):
            return hashlib.sha256(repr([os.environ[name] for name in names]).encode()).hexdigest()[:16]
    return None
