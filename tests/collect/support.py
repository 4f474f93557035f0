"""Runs jobs for the collector's tests. TRACEKIT_TEST_PYTHON names another environment to run them in."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.command import TRACEKIT
from tests.support.raw import RawTrace
from tracekit.collect.publish import Publisher
from tracekit.collect.supervise import job_environment
from tracekit_collectors.protocol.options import Options
from tracekit_collectors.protocol.status import Status

PYTHON = os.environ.get("TRACEKIT_TEST_PYTHON", sys.executable)
JOBS = Path(__file__).parent / "jobs"
COLLECT = [*TRACEKIT, "collect"]
QUIET = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def one_each(*steps):
    return {step: [step] for step in steps}


def traces_in(folder):
    paths = folder.glob("iteration_*/rank*_trace*.json.gz")
    return [RawTrace(path) for path in sorted(paths, key=lambda p: (len(p.parent.name), p))]


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def collect(folder, *arguments, environment=None, **others):
    environment = {**os.environ, **QUIET, **(environment or {})}
    command = [*COLLECT, *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=240, **others
    )


def staged(output, ranks, run_id=None, world_size=2, **fields):
    """A collector whose ranks have each left one window."""
    publisher = Publisher(output, Options(active=1), ["job"], lambda message: None, run_id)
    publisher.make_room()
    for rank in ranks:
        status = Status(str(publisher.staging.path), "2.0")
        window = {"iteration": 4, "trained": True, "steps": [3], "spans": [], "metadata": {}}
        status.add_window(window, lambda path: Path(path).write_text('{"traceEvents": []}'))
        status.fields.update(rank=rank, world_size=world_size, job_key="key", steps=4, step_rule="optimizer")
        status.fields.update(ready=1, needed=4, calls={}, **fields)
        status.write()
    return publisher


@dataclass
class Result:
    folder: Path
    status: int
    stdout: str
    stderr: str
    told: list
    why_nothing: str | None

    @property
    def output(self):
        return self.folder / "profilers"

    @property
    def traces(self):
        return traces_in(self.output)

    @property
    def trace(self):
        (only,) = self.traces
        return only


class ForkServer:
    """Importing torch costs far more than a scenario does, so scenarios are forked from one process.

    With `hooked`, that process starts as any under `tracekit collect` does, and this class plays the parent.
    """

    inspects = False  # Inspecting adds to the time of every scenario, so a test asks for it.

    def __init__(self, folders, hooked, script=JOBS / "scenarios.py"):
        self._folders, self._hooked = folders, hooked
        search_path = os.pathsep.join(filter(None, [str(JOBS), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, **QUIET, "PYTHONPATH": search_path}
        if hooked:
            environment = job_environment(environment, Options(), folders.mktemp("staging"))
        self._process = subprocess.Popen(
            [PYTHON, script],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, scenario, /, options=None, environment=None, folder=None, expect=0, **arguments):
        folder, told = folder or self._folders.mktemp(scenario), []
        options = Options(**{"inspect": self.inspects} | (options or {}))
        publisher = (
            Publisher(folder / "profilers", options, [scenario], told.append) if self._hooked else None
        )
        request = {
            "name": scenario,
            "arguments": arguments,
            "folder": str(folder),
            "options": options.to_json(),
        }
        request |= {"environment": environment or {}, "staging": publisher and str(publisher.staging.path)}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        status = int(self._process.stdout.readline())
        why_nothing = publisher and publisher.finish(status).why_nothing
        if publisher:
            publisher.staging.remove()
        stdout, stderr = ((folder / name).read_text() for name in ("stdout", "stderr"))
        assert expect is None or status == expect, stderr
        return Result(folder, status, stdout, stderr, told, why_nothing)

    def close(self):
        self._process.communicate()
