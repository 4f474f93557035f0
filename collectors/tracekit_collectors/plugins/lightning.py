"""Has Lightning take `--stop` for an early end, and not for a crash.

On any exception the Trainer marks its loggers as failed and calls `on_exception`, which sends alerts and
overwrites checkpoints. Its normal end will not do either: that saves and deletes checkpoints as if training
were complete, and the script goes on to test or publish the model.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any, NoReturn

from tracekit_collectors.ending.stopping import Stopped


def _close_loggers(trainer: Any) -> None:
    if trainer.progress_bar_callback is not None:  # Rich's has hidden the terminal's cursor.
        trainer.progress_bar_callback.teardown(trainer, trainer.lightning_module, trainer.state.fn)
    for logger in trainer.loggers:
        logger.finalize("success")


def _install_trainer(module: Any) -> None:
    interrupt = module._interrupt

    @functools.wraps(interrupt)
    def interrupt_unless_stopped(trainer: Any, exception: BaseException) -> None:
        if isinstance(exception, Stopped):
            _close_loggers(trainer)
        else:
            interrupt(trainer, exception)

    module._interrupt = interrupt_unless_stopped


def _stop() -> NoReturn:
    raise Stopped(0)


class _StopsItsReceiver:
    def __reduce__(self) -> tuple[Any, ...]:
        return _stop, ()


def _install_launcher(module: Any) -> None:
    """With `ddp_spawn` and its kin, the script's own process waits for ever for the first worker's result."""
    launcher = module._MultiProcessingLauncher
    work = launcher._wrapping_function

    @functools.wraps(work)
    def work_until_stopped(*args: Any, **kwargs: Any) -> None:
        try:
            work(*args, **kwargs)
        except Stopped:
            arguments = inspect.signature(work).bind(*args, **kwargs).arguments
            if arguments.get("trainer") is not None:
                _close_loggers(arguments["trainer"])
            if arguments["process_idx"] == 0:
                arguments["return_queue"].put(_StopsItsReceiver())
            raise

    launcher._wrapping_function = work_until_stopped


INSTALLERS = {
    "lightning.pytorch.trainer.call": _install_trainer,
    "pytorch_lightning.trainer.call": _install_trainer,
    **{
        f"{package}.strategies.launchers.multiprocessing": _install_launcher
        for package in ("lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric")
    },
}
