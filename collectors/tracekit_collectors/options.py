"""Moved to `protocol`."""

from tracekit_collectors.protocol.options import *  # noqa: F403
