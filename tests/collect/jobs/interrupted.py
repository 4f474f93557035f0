"""Jobs that signals, exceptions and exits hit at chosen moments, also inside the collector's code."""

import faulthandler
import gc
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import torch
from loops import iterations, network, sgd, update


def _say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\n")


def _install(number, manner):
    previous = signal.getsignal(number)

    def handler(number, frame):
        _say("handled", number, manner)
        if manner == "raising":
            raise TimeoutError
        if manner == "exiting":
            sys.exit(7)
        if manner == "exiting at once":
            os._exit(8)
        if manner == "once":
            signal.signal(number, signal.SIG_DFL)
        if manner == "chaining" and callable(previous):
            previous(number, frame)
        elif manner == "chaining":
            signal.signal(number, previous)
            os.kill(os.getpid(), number)

    handler.__name__ = manner
    signal.signal(number, {"default": signal.SIG_DFL, "ignoring": signal.SIG_IGN}.get(manner, handler))


def _seen(handler):
    return getattr(handler, "__name__", None) or repr(handler)


@contextmanager
def _signalled(number, is_the_moment):
    """Sends the signal as a function of the collector begins. Failing that, after the block."""
    waiting = [number]

    def trace(frame, _event, _argument):
        if (
            waiting
            and "tracekit_collectors" in frame.f_code.co_filename
            and is_the_moment(frame.f_code.co_name)
        ):
            signal.raise_signal(waiting.pop())

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)
    if waiting:
        signal.raise_signal(number)


def _train_step(model, optimizer):
    gc.collect(0)
    update(model, optimizer)


def eventful_job(plan):
    """`plan` has a list of events for each step. The job saves whenever it catches something."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    model = network()
    optimizer = sgd(model)
    try:
        for step, events in zip(iterations(len(plan)), plan):  # noqa: B905
            _say(
                "step",
                step,
                *(_seen(signal.getsignal(n)) for n in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)),
            )
            try:
                _live_through(events, lambda: _train_step(model, optimizer))
            except (TimeoutError, KeyboardInterrupt) as error:
                Path(f"checkpoint-{step}").write_text(type(error).__name__)
    finally:
        _say("finally")


def _live_through(events, work):
    for kind, *details in events:
        if kind == "install":
            _install(*details)
        elif kind == "signal":
            number, calls = details[0], iter(range(details[1]))
            with _signalled(number, lambda _, calls=calls: next(calls, None) is None):
                work()
            return
        elif kind == "raise":
            raise ValueError("the script's own")
        else:
            (sys.exit if kind == "exit" else os._exit)(3)
    work()


def signalled_in(function, number, manner):
    """The signal arrives as that function of the collector begins, in step 5, which ends the window."""
    model = network()
    optimizer = sgd(model)
    _install(number, manner)
    for step in iterations(8):
        if step != 5:
            _train_step(model, optimizer)
            continue
        try:
            with _signalled(number, lambda name: name == function and not _say("sent")):
                _train_step(model, optimizer)
        except TimeoutError:
            _say("caught")


def timers_while_inspected(delays):
    """The inspection uses the trace function itself, so a timer picks the moments, in step 6."""
    model = network()
    optimizer = sgd(model)
    _install(signal.SIGALRM, "raising")
    for step in iterations(9):
        for delay in delays if step == 6 else ():
            began = time.monotonic()
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    torch.ones(4).add(1)
                time.sleep(30)
            except TimeoutError:
                _say("caught" if time.monotonic() - began < 30 else "caught only after the sleep")
        _train_step(model, optimizer)


def another_thread_exits_during_export():
    export = torch.profiler.profile.export_chrome_trace

    def slow_export(*arguments):
        threading.Thread(target=os._exit, args=(5,)).start()
        time.sleep(0.3)
        export(*arguments)

    torch.profiler.profile.export_chrome_trace = slow_export
    model = network()
    optimizer = sgd(model)
    for _ in iterations(6):
        update(model, optimizer)
    time.sleep(60)


def in_the_window(doing):
    model = network()
    optimizer = sgd(model)
    if doing == "handling in C":
        faulthandler.register(signal.SIGTERM, all_threads=False)
    for step in iterations(8):
        if step == 4 and doing == "saving after SIGTERM":
            _install(signal.SIGTERM, "once")
            signal.raise_signal(signal.SIGTERM)
            time.sleep(1.3)  # longer than we give a blocked thread
        if step == 4 and doing == "terminating a child":
            child = os.fork()
            if child == 0:
                time.sleep(5)
                os._exit(0)
            os.kill(child, signal.SIGTERM)
            _say(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            time.sleep(1.3)
        if step == 4 and doing == "setting a wake-up pipe":
            _say(signal.set_wakeup_fd(-1))
        if step in (4, 7) and doing == "handling in C":
            signal.raise_signal(signal.SIGTERM)
        update(model, optimizer)
