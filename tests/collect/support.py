"""Runs jobs for the collector's tests. TRACEKIT_TEST_PYTHON names another environment to run them in."""

import gzip
import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tracekit.collect.publish import Publisher
from tracekit.collect.supervise import job_environment
from tracekit_collectors.options import Options

PYTHON = os.environ.get("TRACEKIT_TEST_PYTHON", sys.executable)
JOBS = Path(__file__).parent / "jobs"
COLLECT = [sys.executable, "-m", "tracekit", "collect"]
QUIET = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


class Trace:
    def __init__(self, path):
        self.path = path
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
            self.document = json.load(file)
        self.metadata = self.document.get("tracekit")
        self.events = sorted(
            (e for e in self.document["traceEvents"] if e["ph"] == "X"), key=lambda e: e["ts"]
        )

    def spans(self, prefix, inside=None):
        """The host's spans with such a name, optionally only those that start inside another."""
        start, end = (inside["ts"], inside["ts"] + inside["dur"]) if inside else (0, float("inf"))
        named = (e for e in self.events if e["name"].startswith(prefix) and e["cat"] != "gpu_user_annotation")
        return [event for event in named if start <= event["ts"] <= end]

    def names(self, prefix, inside=None):
        return [span["name"] for span in self.spans(prefix, inside)]

    def iterations_by_step(self):
        return {
            int(step["name"].split("#")[1]): [int(name.split()[1]) for name in self.names("iteration ", step)]
            for step in self.spans("ProfilerStep#")
        }


def one_each(*steps):
    return {step: [step] for step in steps}


def traces_in(folder):
    paths = folder.glob("iteration_*/rank*_trace*.json.gz")
    return [Trace(path) for path in sorted(paths, key=lambda p: (len(p.parent.name), p))]


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def collect(folder, *arguments, environment=None, **others):
    environment = {**os.environ, **QUIET, **(environment or {})}
    command = [*COLLECT, *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=240, **others
    )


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

    def __init__(self, folders, hooked):
        self._folders, self._hooked = folders, hooked
        environment = {**os.environ, **QUIET}
        if hooked:
            environment = job_environment(environment, Options(), folders.mktemp("staging"))
        self._process = subprocess.Popen(
            [PYTHON, JOBS / "forkserver.py"],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, scenario, /, options=None, environment=None, folder=None, expect=0, **arguments):
        folder, options, told = folder or self._folders.mktemp(scenario), Options(**(options or {})), []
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
