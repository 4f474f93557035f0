"""Messages beside the job's own output."""

import sys
from contextlib import suppress

from tracekit.text import printable


def tell(message: str) -> None:
    """Never fails: the job's stderr may be closed."""
    with suppress(OSError, ValueError):
        sys.stderr.write(f"tracekit: {printable(message)}\n")
        sys.stderr.flush()
