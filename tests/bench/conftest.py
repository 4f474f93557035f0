import sys
from pathlib import Path

import pytest

from tests.support.forked_launches import ForkedLaunches
from tracekit.bench.plan import Settings, Variant
from tracekit.bench.rounds import compare

JOBS = Path(__file__).parent / "jobs"


@pytest.fixture(scope="session")
def forked():
    launches = ForkedLaunches()
    yield launches
    launches.close()


@pytest.fixture
def bench(forked, tmp_path, monkeypatch):
    """Benches a script of jobs/ in `tmp_path`, once with each string of arguments."""
    monkeypatch.chdir(tmp_path)

    def run(script, *arguments, **settings):
        variants = [
            Variant(name, [sys.executable, str(JOBS / script), *words.split()])
            for name, words in zip("ABCDEFGHIJKL", arguments, strict=False)
        ]
        settings = Settings(**{"steps": 8, "most_rounds": 1} | settings)
        return compare(variants, settings, lambda message: None, start=forked)

    return run
