"""Settings for a process that is tracekit's own: the command, or a worker. Never for a user's program."""

from tracekit.model import compiled


def keep_freed_memory() -> None:
    """numpy's temporaries would go back to the system and be faulted in again, at a tenth of the time."""
    if compiled.BUILT:
        compiled.loops.keep_freed_memory()
