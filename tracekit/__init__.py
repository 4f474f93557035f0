"""Why is my training step slow, which rank is to blame, and what would I gain by fixing it?"""

# Nothing is imported here: until `cli/start.py` runs, Ctrl-C prints a traceback.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__version__ = "0.1.0"

# Resolved on first use, so that `tracekit --help` and a training script import neither numpy nor pandas.
_PUBLIC = {
    "Comparison": "tracekit.api",
    "Run": "tracekit.api",
    "TracekitError": "tracekit.errors",
    "compare": "tracekit.api",
    "load": "tracekit.api",
    "profile": "tracekit.collect.profile",
}
__all__ = ["Comparison", "Run", "TracekitError", "compare", "load", "profile"]


def __getattr__(name: str) -> "Any":
    from importlib import import_module

    if name not in _PUBLIC:
        raise AttributeError(f"module 'tracekit' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)
