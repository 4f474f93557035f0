"""Jobs that end badly, and surroundings that fail us."""

import cProfile
import ctypes
import gc
import os
import profile
import pstats
import resource
import signal
import sys
import threading
import time
from pathlib import Path

import torch
from loops import iterations, network, plain, sgd, update


def ends(how, at):
    model = network()
    optimizer = sgd(model)
    if how == "handled":
        signal.signal(signal.SIGTERM, lambda *_: print("the script's handler"))
    for number in iterations(8):
        if number == at:
            if how == "raise":
                raise ValueError("the script's own")
            if how == "blocked":  # in C, where no Python handler can run
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
                lock, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
                libc.pthread_mutex_lock(lock)
                libc.pthread_mutex_lock(lock)
            os.kill(os.getpid(), signal.SIGKILL if how == "kill" else signal.SIGTERM)
        update(model, optimizer)
    assert how == "handled"


def leaves_no_handler():
    plain()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert signal.set_wakeup_fd(-1) == -1


def full_disk(room):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    plain()


def broken_profiler(method):
    def fail(*args, **kwargs):
        raise AttributeError("changed in this version")

    setattr(torch.profiler.profile, method, fail)
    plain()


def broken_recorder(module, name):
    def fail(*args, **kwargs):
        raise RuntimeError("not on this machine")

    owner, _, attribute = name.rpartition(".")
    holder = next(m for key, m in sys.modules.items() if key.startswith("tracekit_") and key.endswith(module))
    setattr(getattr(holder, owner) if owner else holder, attribute, fail)
    plain()


def _resident_mb(field):
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) // 1024


def endless_step(after, work):
    """Prints by how much the process grew at its peak, and for good."""
    from tracekit_collectors.process import current

    plain(steps=after)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, tensor = _resident_mb("VmRSS"), torch.ones(4)
    ballast = bytearray(b"x") * (work == "allocating") * (80 << 20)
    deadline = time.monotonic() + 30
    while current().window is not None and time.monotonic() < deadline:
        if work == "operators":
            tensor.add_(1)
    assert not torch.autograd._profiler_enabled()
    del ballast
    print("grew", _resident_mb("VmHWM") - before, _resident_mb("VmRSS") - before)


def hungry(in_steps):
    """These steps hold 100 MB for a while, as activations or a checkpoint's copy do."""
    model = network()
    optimizer = sgd(model)
    for number in iterations(8):
        if number in in_steps:
            held = []
            for _ in range(1 if len(in_steps) == 1 else 20):
                held.append(torch.empty(100 << 20 if len(in_steps) == 1 else 5 << 20, dtype=torch.uint8))
                time.sleep(0.005)
            time.sleep(0.05)
            del held
        update(model, optimizer)


def own_python_profiler(kind, starts_at):
    """Prints how many of the later steps the job's profiler saw."""
    model = network()
    optimizer = sgd(model)

    def counted_step():
        update(model, optimizer)

    def rest(work=counted_step):
        for _ in range(9 - starts_at):
            work()

    for _ in range(starts_at):
        update(model, optimizer)
    if kind == "restoring":
        sys.setprofile(sys.getprofile())
        return rest()
    profiler = profile.Profile() if kind == "profile" else cProfile.Profile()
    if kind == "profile":
        gc.disable()  # That module fails if a collection runs any Python code between two of its events.
    if kind == "thread":
        began, trained = threading.Event(), threading.Event()

        def watch():
            began.set()
            trained.wait()
            rest(lambda: counted_step())

        thread = threading.Thread(target=profiler.runcall, args=(watch,))
        thread.start()
        began.wait()
        rest(lambda: update(model, optimizer))
        trained.set()
        thread.join()
    else:
        profiler.runcall(rest)
    return print(*(row[0] for key, row in pstats.Stats(profiler).stats.items() if key[2] == "counted_step"))
