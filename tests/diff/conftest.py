import pytest

import tracekit
from tests.diff.runs import JOBS
from tests.support import simulator as sim
from tracekit.report import json_report
from tracekit.report.json_values import dumps


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, job in JOBS.items():
        sim.simulate(job, folder / name)
    return folder


@pytest.fixture(scope="module")
def saved(runs):
    """Each run as a saved report, which is quick to compare."""

    def path(name):
        file = runs / f"{name}.json"
        if not file.exists():
            file.write_text(dumps(json_report.report(tracekit.load(runs / name, jobs=1))))
        return file

    return path
