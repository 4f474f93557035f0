"""Runs a real framework's job of jobs/, with and without the collector, and reads what it left."""

import csv
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import tracekit
from tests.collect.support import ForkServer, Result

JOBS = Path(__file__).parent / "jobs"
RECORDED_STEPS = (3, 4, 5)
# Every job evaluates in one recorded step and saves in another, right after so many updates.
EVALUATING_STEP, SAVING_STEP = 4, 5


@dataclass
class Trained:
    result: Result

    @cached_property
    def ranks(self):
        """What each rank reported through `training.report`."""
        return [json.loads(path.read_text()) for path in sorted(self.result.folder.glob("rank*.json"))]

    @cached_property
    def traces(self):
        return self.result.traces

    @cached_property
    def run(self):
        return tracekit.load(self.result.output, cache=False)

    def step_log(self, rank):
        with (self.result.output / f"live/rank{rank}/steps.csv").open() as file:
            return {int(row["step"]): row for row in csv.DictReader(file)}


class Jobs:
    """The scenarios of one file of jobs/. A scenario runs once for the same arguments."""

    def __init__(self, folders, script):
        self._servers = {hooked: ForkServer(folders, hooked, JOBS / script) for hooked in (True, False)}
        self._done = {}

    def collected(self, scenario, options=None, **arguments):
        return self._once(True, scenario, options, arguments)

    def plain(self, scenario, **arguments):
        return self._once(False, scenario, None, arguments)

    def _once(self, hooked, scenario, options, arguments):
        key = json.dumps([hooked, scenario, options, arguments], sort_keys=True)
        if key not in self._done:
            self._done[key] = Trained(self._servers[hooked](scenario, options, **arguments))
        return self._done[key]

    def close(self):
        for server in self._servers.values():
            server.close()


def steps_with(trace, prefix):
    """The numbers of the recorded steps in which a span with such a name begins."""
    steps = trace.spans("ProfilerStep#")
    return [int(step["name"].split("#")[1]) for step in steps if trace.spans(prefix, step)]


def assert_unharmed(collected, plain):
    assert len(plain.ranks) == 2
    assert all(len(set(rank["losses"])) > len(RECORDED_STEPS) for rank in plain.ranks)
    assert collected.ranks == plain.ranks
    assert collected.result.told == []
    assert "tracekit" not in collected.result.stderr.replace(str(JOBS.parents[2]), "")


def assert_steps_are_the_frameworks(collected, microbatches):
    """Each microbatch is marked with the framework's own count of updates."""
    assert len(collected.traces) == 2
    for rank, trace in enumerate(collected.traces):
        assert trace.iterations_by_step() == {step: [step] * microbatches for step in RECORDED_STEPS}
        assert max(collected.step_log(rank)) + 1 == collected.ranks[rank]["updates"]


def assert_loading_evaluation_and_saving_are_seen(collected, loader_span="enumerate(DataLoader)"):
    for rank, trace in enumerate(collected.traces):
        log = collected.step_log(rank)
        assert steps_with(trace, loader_span) == list(RECORDED_STEPS)
        assert all(int(log[step]["data_us"]) > 0 for step in RECORDED_STEPS)
        assert [step for step in RECORDED_STEPS if int(log[step]["evaluated"])] == [EVALUATING_STEP]
        assert steps_with(trace, "tracekit::checkpoint") == [SAVING_STEP]
        assert [step for step in RECORDED_STEPS if int(log[step]["checkpoint_us"])] == [SAVING_STEP]
