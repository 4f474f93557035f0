"""What happens first in every Python process of a trial."""

from __future__ import annotations

import os
from functools import partial

from tracekit_collectors.protocol.overrides import OVERRIDES_VARIABLE
from tracekit_collectors.protocol.trial import GUARDED, TRIAL_VARIABLE, Orders
from tracekit_collectors.runtime.imports import when_imported
from tracekit_collectors.trial import databases, file_calls, native_writers, programs, trackers
from tracekit_collectors.trial.file_guard import FileGuard
from tracekit_collectors.tuning.install import install


def enter() -> None:
    """Raises if the process cannot be guarded. It must not run then."""
    orders = Orders.from_json(os.environ[TRIAL_VARIABLE])
    if not os.path.isdir(orders.folder):
        raise OSError(f"{orders.folder} is not on this host; set TMPDIR to a folder that all nodes share")
    guard = FileGuard(orders)
    file_calls.watch(guard)
    native_writers.watch(guard)
    databases.watch(guard)
    programs.watch(guard)
    trackers.switch_off(orders)
    mark = partial(_mark_as_guarded, orders)
    mark()
    os.register_at_fork(after_in_child=mark)
    when_imported("torch", lambda _: _join_the_collector(orders, guard))
    if overrides := os.environ.get(OVERRIDES_VARIABLE):
        install(overrides)


def _mark_as_guarded(orders: Orders) -> None:
    os.close(os.open(orders.own_file(GUARDED), os.O_CREAT | os.O_WRONLY, 0o666))


def _join_the_collector(orders: Orders, guard: FileGuard) -> None:
    from tracekit_collectors import process
    from tracekit_collectors.torch_api.patching import shielded
    from tracekit_collectors.trial.timed_session import TimedSession

    if orders.timed:
        TimedSession.orders = orders
        process.session_class = TimedSession

    def has_stepped() -> bool:
        session = process.current()
        return session is not None and session.has_stepped

    guard.is_training = has_stepped
    guard.hand_over = partial(shielded, process.exiting)
