"""Moved to `protocol`."""

from tracekit_collectors.protocol.step_log import *  # noqa: F403
