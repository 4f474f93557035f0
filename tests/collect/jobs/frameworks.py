"""Imitations of the parts of Megatron and Lightning that `--stop` deals with."""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

import torch.distributed as dist
from loops import network, sgd, update
from parallel import ranks
from stopped import block_for_ever, train

MEGATRON_QUEUE = """
import os, torch.distributed as dist
class AsyncCallsQueue:
    calls = 0
    def schedule_async_request(self, request):
        self.calls += 1
    def get_num_unfinalized_calls(self):
        return self.calls
    def maybe_finalize_async_calls(self, blocking=False):
        if blocking and self.calls:
            dist.barrier()
            self.calls = 0
            os.write(1, b"finalised\\n")
    def close(self):
        os.write(1, b"closed\\n")
"""
LIGHTNING_CALL = """
def _interrupt(trainer, exception):
    for logger in trainer.loggers:
        logger.finalize("failed")
def _call_and_handle_interrupt(trainer, function):
    try:
        function()
    except BaseException as exception:
        _interrupt(trainer, exception)
        raise
"""


def _imported(name, source):
    packages = name.split(".")[:-1]
    for depth in range(1, len(packages) + 1):
        Path(*packages[:depth]).mkdir()
        Path(*packages[:depth], "__init__.py").touch()
    Path(name.replace(".", "/") + ".py").write_text(source)
    sys.path.insert(0, ".")
    return importlib.import_module(name)


def megatron_saves(absent_rank=None, worker_died=False):
    queue = _imported(
        "megatron.core.dist_checkpointing.strategies.async_utils", MEGATRON_QUEUE
    ).AsyncCallsQueue()

    if worker_died:
        queue.maybe_finalize_async_calls = lambda blocking: block_for_ever()

    def work():
        if dist.get_rank() == absent_rank:
            sys.exit(0)
        train(lambda: queue.schedule_async_request(None))

    ranks(2, work)


def lightning_fits():
    def fit():
        model = network()
        optimizer = sgd(model)
        for _ in range(8):
            update(model, optimizer)
        raise ValueError("the script's own")

    trainer = SimpleNamespace(loggers=[SimpleNamespace(finalize=print)], progress_bar_callback=None)
    _imported("lightning.pytorch.trainer.call", LIGHTNING_CALL)._call_and_handle_interrupt(trainer, fit)
