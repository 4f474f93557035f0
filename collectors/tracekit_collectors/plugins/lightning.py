"""Lightning: its evaluations, saves and settings, and how it takes `--stop`.

`--stop` must be an early end, and not a crash. On any exception the Trainer marks its loggers as failed and
calls `on_exception`, which sends alerts and overwrites checkpoints. Its normal end will not do either: that
saves and deletes checkpoints as if training were complete, and the script goes on to publish the model.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any, NoReturn

from tracekit_collectors import calls
from tracekit_collectors.ending.stopping import Stopped
from tracekit_collectors.recording.frameworks import Framework, layout_of_ddp, values_of, version_of
from tracekit_collectors.torch_api.patching import patch

_SETTINGS = ("precision", "gradient_clip_val", "accumulate_grad_batches", "log_every_n_steps")


def _settings(trainer: Any) -> dict[str, Any]:
    writer_classes = type(trainer.strategy.checkpoint_io).__mro__
    return {
        **version_of("pytorch_lightning"),
        **version_of("lightning"),
        **values_of(trainer, _SETTINGS),
        "async_checkpoint": any(kind.__name__ == "AsyncCheckpointIO" for kind in writer_classes),
    }


_LIGHTNING = Framework("lightning", _settings, layout_of_ddp, delegates=True)


def _install_trainer(module: Any) -> None:
    patch(module.Trainer, "_run", calls.run_by(_LIGHTNING))
    patch(module.Trainer, "save_checkpoint", calls.checkpoint)


def _install_evaluation(module: Any) -> None:
    patch(getattr(module, "_EvaluationLoop", None), "run", calls.timed_as("evaluation"))


def _install_fabric(module: Any) -> None:
    patch(module.Fabric, "save", calls.checkpoint)


def _install_writer(module: Any) -> None:
    """It has `torch.save` write to memory, so the slow part, the write to storage, comes after that call."""
    patch(module, "_atomic_save", calls.checkpoint)


def _close_loggers(trainer: Any) -> None:
    if trainer.progress_bar_callback is not None:  # Rich's has hidden the terminal's cursor.
        trainer.progress_bar_callback.teardown(trainer, trainer.lightning_module, trainer.state.fn)
    for logger in trainer.loggers:
        logger.finalize("success")


def _install_interrupt(module: Any) -> None:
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


_TRAINER_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_FABRIC_PACKAGES = ("lightning.fabric", "lightning_fabric")
INSTALLERS = {
    f"{package}.{module}": install
    for packages, module, install in (
        (_TRAINER_PACKAGES, "trainer.trainer", _install_trainer),
        (_TRAINER_PACKAGES, "trainer.call", _install_interrupt),
        (_TRAINER_PACKAGES, "loops.evaluation_loop", _install_evaluation),
        (_FABRIC_PACKAGES, "fabric", _install_fabric),
        (_FABRIC_PACKAGES, "plugins.io.torch_io", _install_writer),
        (_TRAINER_PACKAGES + _FABRIC_PACKAGES, "strategies.launchers.multiprocessing", _install_launcher),
    )
    for package in packages
}
