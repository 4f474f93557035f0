"""Moved to `protocol`."""

from tracekit_collectors.protocol.live import *  # noqa: F403
