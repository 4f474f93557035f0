"""Runs the jobs of jobs/watched.py in the background, so that a test can look at them and steer them."""

import json
import os
import signal
import time
from contextlib import contextmanager, suppress

from tests.collect.support import JOBS
from tests.support.command import cli
from tests.support.processes import wait_for
from tracekit.collect.publish import Publisher
from tracekit_collectors.protocol.options import Options

NO_WINDOW = {"skip": 10**6}


def line_of(comment):
    """As in `watched.py:12`: the line of the job that bears this comment."""
    lines = (JOBS / "watched.py").read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if f"  # {comment}" in line]
    return f"watched.py:{number}"


def json_of(command, folder):
    """None while the command finds nothing there."""
    status, out, _ = cli(command, folder, "--json")
    return json.loads(out) if status == 0 else None


def report_when(folder, condition, command="analyze"):
    """The first report that fulfils the condition."""
    reports = [None]

    def holds():
        time.sleep(0.3)
        reports.append(json_of(command, folder))
        return reports[-1] is not None and condition(reports[-1])

    try:
        wait_for(holds)
    except AssertionError:
        raise AssertionError(f"the last report was {str(reports[-1])[:3000]}") from None
    return reports[-1]


class RunningJob:
    """The fork server runs the job, and this class plays `collect`."""

    def __init__(self, server, folder, options, arguments):
        self.folder, self.output, self.told = folder, folder / "profilers", []
        self._server, self.status = server._process, None
        self._publisher = Publisher(self.output, options, ["watched"], self.told.append)
        request = {"name": "watched_job", "arguments": arguments, "folder": str(folder), "environment": {}}
        request |= {"options": options.to_json(), "staging": str(self._publisher.staging.path)}
        print(json.dumps(request), file=self._server.stdin, flush=True)
        self._publisher.start(0.2)

    def tell(self, word):
        (self.folder / word).touch()

    def wait_until_told(self, text):
        wait_for(lambda: any(text in message for message in self.told))

    def wait(self):
        if self.status is None:
            self.status = int(self._server.stdout.readline())
            self._publisher.finish(self.status)
            self._publisher.staging.remove()
        return self.status

    def kill(self):
        if self.status is None:
            group = self.folder / "group"
            wait_for(lambda: group.exists() and group.read_text())
            with suppress(ProcessLookupError):
                os.killpg(int(group.read_text()), signal.SIGKILL)
        self.wait()


@contextmanager
def running(server, folder, options, **arguments):
    job = RunningJob(server, folder, Options(**options), arguments)
    try:
        yield job
    finally:
        job.kill()
