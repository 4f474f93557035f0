"""The loops of the C extension, where it is built. Each has an equal in numpy or Python."""

try:
    from tracekit import _native as loops

    BUILT = True
except ImportError:
    BUILT = False

__all__ = ["BUILT", "loops"]
