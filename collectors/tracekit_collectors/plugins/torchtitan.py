"""torchtitan: its layout and its saves. Its optimizers are torch's, and its loader is Grain."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracekit_collectors import calls
from tracekit_collectors.process import optional
from tracekit_collectors.recording.frameworks import Framework, version_of
from tracekit_collectors.torch_api.patching import argument, patch


def _layout(degrees: Any) -> dict[str, int]:
    return {
        "data": degrees.dp_replicate * degrees.dp_shard,
        "tensor": degrees.tp,
        "pipeline": degrees.pp,
        "context": degrees.cp,
        "expert": degrees.ep,
        "zero_stage": 0,  # It shards with FSDP, which leaves its own marks in the trace.
    }


_TORCHTITAN = Framework("torchtitan", lambda _: version_of("torchtitan"), _layout)


def _install_parallelism(module: Any) -> None:
    patch(module.ParallelismContext, "build_mesh", calls.run_by(_TORCHTITAN))


def _perhaps_saving(args: Any, kwargs: Any) -> Callable[..., None] | None:
    """The trainer calls `save` in every step, and the manager decides."""
    step, is_last = argument(args, kwargs, 1, "curr_step"), argument(args, kwargs, 2, "last_step", False)
    return calls.checkpoint() if args[0]._should_save(step, is_last) else None


def _install_checkpointer(module: Any) -> None:
    patch(module.BaseCheckpointManager, "save", optional("torchtitan's saves", _perhaps_saving))


INSTALLERS = {
    "torchtitan.distributed.parallelism_context": _install_parallelism,
    "torchtitan.components.checkpointer.base": _install_checkpointer,
}
