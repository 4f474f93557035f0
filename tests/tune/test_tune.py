"""`tune` on a real job, whose launches are forked."""

import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.forked_launches import ForkedLaunches
from tracekit.bench.plan import Settings
from tracekit.tune.report import tune_json, tune_text
from tracekit.tune.search import tune

JOB = Path(__file__).with_name("job.py")


@pytest.fixture(scope="module")
def start():
    with closing(ForkedLaunches()) as launches:
        yield launches


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copy(JOB, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_slow_loader_gets_workers_and_the_edit_names_its_line(folder, start):
    before, told = contents(folder), []
    tuning = tune([sys.executable, "job.py"], Settings(steps=6), told.append, most_trials=1, start=start)
    report = tune_json(tuning)
    (trial,) = report["trials"]
    assert (trial["setting"], trial["finding"], trial["outcome"]) == ("num_workers", "data_loading", "kept")
    assert report["ratio"] == trial["ratio"] and report["ratio_high"] < 1
    assert report["training"] == "close" and "draws random numbers" in trial["note"]
    (edit,) = report["edits"]
    assert (edit["file"], edit["text"]) == ("job.py", "pass num_workers=4 (now 0)")
    assert JOB.read_text().splitlines()[edit["line"] - 1].endswith("# the loader")
    assert f"job.py:{edit['line']}" in tune_text(tuning, 80)
    assert "launches" in told[0] and contents(folder) == before


def test_a_job_that_saves_in_every_step_keeps_its_checkpoints(folder, start):
    (folder / "checkpoints").mkdir()
    (folder / "checkpoints" / "last.pt").write_bytes(b"a week of training")
    before = contents(folder)
    tuning = tune([sys.executable, "job.py", "checkpoints/last.pt"], Settings(), print, start=start)
    assert contents(folder) == before
    report = tune_json(tuning)
    assert "last.pt" in report["verdict"] and "too few steps" in report["verdict"]
    assert (report["trials"], report["ratio"], report["training"]) == ([], None, "unknown")
