"""Who is collecting: one `tracekit collect`, or one rank's `tracekit.profile` block."""

import secrets
import socket
from dataclasses import dataclass, field
from datetime import datetime

from tracekit_collectors.protocol.options import Options


def random_name() -> str:
    return secrets.token_hex(6)


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


@dataclass(frozen=True)
class Collector:
    """Everything that is needed to publish what its ranks have staged, even after it has been killed."""

    options: Options
    command: list[str]
    run_id: str  # the run's public name
    run_key: str  # Collectors with the same key share a run.
    key_from_job: bool  # Use the key of the first job instead, on which all its ranks agree.
    token: str = field(default_factory=random_name)  # its own name in the manifest
    host: str = field(default_factory=socket.gethostname)
    started: str = field(default_factory=_now)
