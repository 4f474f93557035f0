"""Python imports this at start-up, because `tracekit collect` puts its folder on PYTHONPATH.

The folder holds nothing else, so the job sees none of the packages installed beside tracekit.
Every interpreter that the job starts gets here, Python 2 included: keep the syntax old.
"""

import os
import sys


def _attach(here):  # type: ignore[no-untyped-def]
    import importlib.util

    package = os.path.dirname(here)
    spec = importlib.util.spec_from_file_location(
        "tracekit_collectors", os.path.join(package, "__init__.py"), submodule_search_locations=[package]
    )
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    if "TRACEKIT_TRIAL" in os.environ:
        importlib.import_module("tracekit_collectors.trial.entry").enter()
    importlib.import_module("tracekit_collectors.attach").attach()


def _main():  # type: ignore[no-untyped-def]
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    if sys.version_info >= (3, 8):  # noqa: UP036
        try:
            _attach(here)  # type: ignore[no-untyped-call]
        except Exception as error:
            if "TRACEKIT_TRIAL" in os.environ:  # Unguarded, it could replace a checkpoint.
                sys.stderr.write("tracekit: error: this process cannot join the trial: " + str(error) + "\n")
                os._exit(1)
            sys.stderr.write("tracekit: warning: this process is not profiled: " + repr(error) + "\n")

    # Hand over to the sitecustomize that this one hides, if there is one.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _main()  # type: ignore[no-untyped-call]
