"""Keeps a trial out of experiment trackers: each is switched off, or writes to the trial's own folder.

Variables reach every version of a library. Arguments win over variables, so those are overridden too.
"""

from __future__ import annotations

import inspect
import os
from functools import partial
from typing import Any

from tracekit_collectors.protocol.trial import SCRATCH, Orders
from tracekit_collectors.trial.overrides import override

# These name a server, or a run that the trial's own folder does not hold.
_REMOVED_VARIABLES = (
    *("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "COMET_EXPERIMENT_KEY", "CLEARML_TASK_ID"),
    *(f"TRACKIO_{name}" for name in ("SPACE_ID", "SERVER_URL", "DATASET_ID", "BUCKET_ID", "WEBHOOK_URL")),
)
_TRACKIO_REMOTES = ("space_id", "server_url", "dataset_id", "bucket_id", "webhook_url")


def switch_off(orders: Orders) -> None:
    folder = partial(os.path.join, orders.folder, SCRATCH)
    mlflow_store = "file://" + folder("mlflow")
    _remove_variables()
    _hold_variables(
        WANDB_MODE="disabled",
        WANDB_DIR=folder(),
        MLFLOW_TRACKING_URI=mlflow_store,
        MLFLOW_ALLOW_FILE_STORE="true",
        COMET_AUTO_LOG_DISABLE="1",
        COMET_MODE="OFFLINE",
        COMET_START_ONLINE="0",
        COMET_OFFLINE_DIRECTORY=folder("comet"),
        NEPTUNE_MODE="debug",
        NEPTUNE_DATA_DIRECTORY=folder("neptune"),
        CLEARML_OFFLINE_MODE="1",
        CLEARML_CACHE_DIR=folder("clearml"),
        SWANLAB_MODE="disabled",
        TRACKIO_DIR=folder("trackio"),
    )
    arguments: dict[str, dict[str, Any]] = {
        "wandb:init": {"mode": "disabled"},
        "mlflow.tracking._tracking_service.utils:set_tracking_uri": {"uri": mlflow_store},
        "mlflow.tracking._tracking_service.utils:_resolve_tracking_uri": {"tracking_uri": mlflow_store},
        "mlflow.tracking.fluent:start_run": {"run_id": None},
        "tensorboard.summary.writer.event_file_writer:EventFileWriter.__init__": {"logdir": folder("events")},
        "tensorboardX.event_file_writer:EventFileWriter.__init__": {"logdir": folder("events")},
        "comet_ml:Experiment.__init__": {"disabled": True},
        "comet_ml:start": {"online": False},
        "neptune:Run.__init__": {"mode": "debug"},
        "neptune_scale:Run.__init__": {"mode": "disabled"},
        "aim:Run.__init__": {"repo": folder("aim"), "run_hash": None},
        "swanlab:init": {"mode": "disabled"},
        "trackio:init": {**dict.fromkeys(_TRACKIO_REMOTES), "resume": "never"},
        "trackio.run:Run.alert": {"webhook_url": None},
    }
    for target, values in arguments.items():
        override(target, partial(_call_with, values))


def _remove_variables() -> None:
    for name in _REMOVED_VARIABLES:
        os.environ.pop(name, None)


def _hold_variables(**values: str) -> None:
    """Sets them, and keeps them so when the script sets its own."""
    store = type(os.environ).__setitem__

    def store_unless_held(environment: Any, name: str, given: str) -> None:
        store(environment, name, values.get(name, given) if environment is os.environ else given)

    os.environ.update(values)
    type(os.environ).__setitem__ = store_unless_held  # type: ignore[method-assign]


def _call_with(values: dict[str, Any], function: Any, args: Any, kwargs: Any) -> Any:
    _remove_variables()  # The script may have set them since.
    parameters = inspect.signature(function).parameters
    names, args = list(parameters), list(args)
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    for name, value in values.items():
        if name in names[: len(args)]:
            args[names.index(name)] = value
        elif name in names or takes_any:
            kwargs[name] = value
    return function(*args, **kwargs)
