"""Starts the trials of a bench by forking, so that torch is imported once and not in every launch.

Only commands of the form `python SCRIPT ARGUMENTS` can be started so.
"""

import json
import os
import runpy
import subprocess
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path


@dataclass
class _Started:
    pid: int
    status_file: Path

    def poll(self):
        return int(self.status_file.read_text()) if self.status_file.exists() else None


class ForkedLaunches:
    """The `start` of `tracekit.bench.rounds.compare`."""

    def __init__(self, python=sys.executable, preload=()):
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        self._server = subprocess.Popen(
            [python, __file__, *preload],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, command, environment, log):
        request = {"argv": command[1:], "environment": environment, "log": str(log), "cwd": os.getcwd()}
        print(json.dumps(request), file=self._server.stdin, flush=True)
        return _Started(int(self._server.stdout.readline()), Path(f"{log}.status"))

    def close(self):
        self._server.communicate()


def _launch(request):
    import torch

    os.setsid()
    os.chdir(request["cwd"])
    os.environ.update(request["environment"])
    boot = os.environ["PYTHONPATH"].split(os.pathsep)[0]
    sys.path.insert(0, boot)
    sys.modules.pop("sitecustomize", None)
    __import__("sitecustomize")
    log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    print(os.getpid(), flush=True)  # The log must be there by now, as it is after `start_process`.
    for number in (1, 2):
        os.dup2(log, number)
    torch.seed()  # as in a new process
    sys.argv = request["argv"]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as leaving:
        return leaving.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _serve():
    for module in ("torch._dynamo", *sys.argv[1:]):  # Building an optimizer imports the first.
        __import__(module)
    for line in sys.stdin:
        request = json.loads(line)
        child = os.fork()
        if child == 0:
            status = _launch(request)
            __import__("atexit")._run_exitfuncs()
            os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        try:
            Path(request["log"] + ".part").write_text(str(status))
            os.replace(request["log"] + ".part", request["log"] + ".status")
        except FileNotFoundError:  # The trial is over.
            continue


if __name__ == "__main__":
    _serve()
