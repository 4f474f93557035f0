"""Jobs that `--stop` ends at an awkward time."""

import atexit
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from gpus import captured_graph, mock_graphs
from loops import iterations, network, sgd, update
from parallel import ranks
from torch.distributed import checkpoint

LAST_STEP = 4  # The last after which the script's code runs; the stop comes within the next.


def train(after_last_step=lambda: None, every_step=lambda: None):
    model = network()
    optimizer = sgd(model)
    for number in iterations(1000):
        every_step()
        update(model, optimizer)
        if number == LAST_STEP:
            after_last_step()


def shorten(**seconds):
    from tracekit_collectors.ending import saves, stopping

    for name, value in seconds.items():
        setattr(saves if hasattr(saves, name) else stopping, name, value)


def block_for_ever():
    lock, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
    libc.pthread_mutex_lock(lock)
    libc.pthread_mutex_lock(lock)


def write_slowly(seconds=1.0):
    with open("saved", "wb", buffering=0) as file:
        file.write(b"first half, ")
        time.sleep(seconds)
        file.write(b"second half")


def upload_slowly():
    time.sleep(1)
    Path("saved").write_text("first half, second half")


def saving(how, seconds=1.0):
    if how == "worker":  # started before training, and idle until it is needed
        wanted = threading.Event()
        threading.Thread(target=lambda: wanted.wait() and upload_slowly(), daemon=True).start()
        return train(wanted.set)
    if how == "poller":  # never idle, as far as a look at its stack can tell

        def poll():
            while True:
                time.sleep(0.01)
                if requests:
                    requests.pop()()

        requests = []
        threading.Thread(target=poll, daemon=True).start()
        time.sleep(0.1)
        return train(lambda: requests.append(upload_slowly))
    start = multiprocessing.get_context("fork").Process if how == "process" else threading.Thread
    target, arguments = (upload_slowly, ()) if how == "upload" else (write_slowly, (seconds,))
    return train(start(target=target, args=arguments, daemon=True).start)


def preempted_while_stopping():
    def preempt(*_):
        raise TimeoutError

    def save():
        with open("saved", "wb") as file:
            while "--stop waits" not in Path("stderr").read_text():
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGUSR1)
            time.sleep(1000)
            file.write(b"too late")

    signal.signal(signal.SIGUSR1, preempt)
    try:
        train(threading.Thread(target=save, daemon=True).start)
    except TimeoutError:
        print("pre-empted")


def with_a_monitor():
    threading.Thread(target=time.sleep, args=(1000,), daemon=True).start()
    time.sleep(0.1)
    train(threading.Thread(target=threading.Event().wait, daemon=True).start)


def async_checkpoint():
    class SlowWriter(checkpoint.FileSystemWriter):
        def write_data(self, *args, **kwargs):
            time.sleep(dist.get_rank())
            return super().write_data(*args, **kwargs)

    def work():
        state = {"weights": torch.arange(6.0)}
        try:
            train(lambda: checkpoint.async_save(state, storage_writer=SlowWriter("saved")))
        finally:
            dist.destroy_process_group()

    ranks(2, work)
    state = {"weights": torch.zeros(6)}
    checkpoint.load(state, checkpoint_id="saved")
    print(state["weights"].tolist())


def deferred_save_without_a_peer():
    """A save that all ranks must finalise together, as Megatron's, and a rank that has left."""
    from tracekit_collectors.ending import saves

    def work():
        if dist.get_rank() == 1:
            sys.exit(0)
        saves.deferred.append(SimpleNamespace(unfinished=lambda: 1, finish=lambda: print("finalised")))
        train()

    ranks(2, work)


def one_rank_is_left_behind(rank, doing):
    def share():
        dist.broadcast(torch.ones(1), src=1 - rank)

    def work():
        shorten(NEVER_STEPPED_SECONDS=0, BLOCKED_SECONDS=1, LISTEN_SECONDS=0.2, UNWIND_ON_GLOO_SECONDS=1)
        if dist.get_rank() != rank:
            return train(every_step=share if doing == "receiving" else lambda: None)
        if doing == "leaving":
            sys.exit(0)
        log = open("log", "w")  # noqa: SIM115
        log.write("not flushed")
        if doing == "blocked after a step":
            model = network()
            update(model, sgd(model))
        try:
            while doing == "receiving":
                share()
            return block_for_ever()
        finally:
            log.close()
            Path("unwound").touch()

    ranks(2, work)


def graphs_hold_the_group(destroyed_by):
    """As with NCCL, the group cannot be destroyed while a graph is alive."""
    was_reset = mock_graphs()
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    graph = captured_graph(lambda: None)
    c10d = dist.distributed_c10d
    c10d._unregister_all_process_groups = lambda: (
        print("destroyed") if graph in was_reset else block_for_ever()
    )
    try:
        train()
    finally:
        assert not was_reset
        dist.destroy_process_group() if destroyed_by == "script" else atexit._run_exitfuncs()


def slow_exit(how):
    shorten(EXIT_SECONDS=0.3, LISTEN_SECONDS=0.05)
    try:
        train()
    except SystemExit:
        if how == "trains on":
            train(every_step=lambda: time.sleep(0.001))
            print("finished")
        else:
            write_slowly()
            block_for_ever()
