"""The process's entry. It takes charge of Ctrl-C before anything is imported."""

import sys

# Imports make a few hundred thousand objects and no garbage. Collecting at Python's default of 700 takes a
# tenth of a small run's time. With this, a small run never collects.
_OBJECTS_PER_COLLECTION = 500_000


def _silent_on_ctrl_c(kind: type[BaseException], error: BaseException, _traceback: object) -> None:
    if not issubclass(kind, KeyboardInterrupt):
        _usual_hook(kind, error, error.__traceback__)


_usual_hook, sys.excepthook = sys.excepthook, _silent_on_ctrl_c


def start() -> None:
    """After Ctrl-C the process cleans up and dies silently of SIGINT, which also stops a shell's loop."""
    import gc
    import signal
    import threading

    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def interrupt_again(dropped: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised in a finaliser or a callback, and imports run many."""
        if not isinstance(dropped.exc_value, KeyboardInterrupt):
            sys.__unraisablehook__(dropped)
            return
        timer = threading.Timer(0.02, signal.raise_signal, [signal.SIGINT])
        timer.daemon = True
        timer.start()

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores it
        signal.signal(signal.SIGINT, interrupt)
        sys.unraisablehook = interrupt_again
    try:
        from tracekit.cli.main import main

        main()
    finally:
        gc.freeze()  # The collections at exit would go through all of pandas once more.
        if signal.getsignal(signal.SIGINT) is interrupt:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        if interrupted:  # A library may have turned it into any other error, as numpy does while it loads.
            sys.excepthook = lambda *_: None
            raise KeyboardInterrupt from None
