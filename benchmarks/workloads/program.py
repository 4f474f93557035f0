"""A job in the folder `programs`, which holds whole training programs that know nothing of tracekit.

Each set has a `cases.json`. A comment `# cause: NAME` marks the lines that a finding should point to. To run
one by hand, put `programs` on PYTHONPATH: `python needless/plain.py unread_head [--fixed]`.
"""

import functools
import json
import os
import re
import runpy
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads.script import take_place

FOLDER = Path(__file__).parent / "programs"
STEPS = 14  # The data depends on it, so it is the same in every run.
_MARK = re.compile(r"# cause: ([\w.]+)")
_PORT = "PROGRAM_PORT"  # hands the ranks a free port
_LOSS = "loss of a step: "


def cases(group):
    return json.loads((FOLDER / group / "cases.json").read_text())


@dataclass(frozen=True)
class Program:
    group: str
    name: str
    fixed: bool = False  # the twin without any fault
    fixes: tuple[str, ...] = ()  # single faults that are switched off

    busy_neighbours = 0

    @property
    def case(self):
        return cases(self.group)[self.name]

    @property
    def ranks(self):
        return self.case["ranks"]

    @property
    def path(self):
        return FOLDER / self.group / self.case["module"]

    @property
    def label(self):
        return "+".join([self.name, *(["fixed"] if self.fixed else self.fixes)])

    def marks_at(self, site):
        """The names that mark a finding's site."""
        if Path(site["file"]).parts[-2:] != self.path.parts[-2:]:
            return []
        return _MARK.findall(self.path.read_text().splitlines()[site["line"] - 1])

    def loaded(self):
        _import_libraries(self.path)
        with socket.create_server(("127.0.0.1", 0)) as free:
            os.environ[_PORT] = str(free.getsockname()[1])
        return _train

    def set_up(self, rank, scratch):
        if self.ranks > 1:
            take_place(rank, self.ranks, threads=1)
            os.environ["MASTER_PORT"] = os.environ[_PORT]


def losses(folder):
    """Those that rank 0 of a job has reported so far."""
    lines = (folder / "rank0.log").read_text().splitlines()
    return [float(line.removeprefix(_LOSS)) for line in lines if line.startswith(_LOSS)]


@functools.cache
def _import_libraries(path):
    if str(FOLDER) not in sys.path:
        sys.path.append(str(FOLDER))
    runpy.run_path(str(path))


def _train(program, _steps, _scratch, step_ended):
    common = sys.modules["common"]
    record = common.Run.record

    def record_and_tell(run, loss):
        record(run, loss)
        print(f"{_LOSS}{loss}", flush=True)
        step_ended()

    common.Run.record = record_and_tell
    options = ["--fixed"] if program.fixed else ["--fix", ",".join(program.fixes)]
    sys.argv[1:] = [program.name, "--steps", str(STEPS), *options]
    runpy.run_path(str(program.path), run_name="__main__")
