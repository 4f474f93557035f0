"""A page shows what `analyze` would, whatever has happened on disk since the run was first read."""

import shutil
from base64 import b64decode

import numpy as np
import pytest

import tracekit
from tests.app.support import collect_again, figures, open_page, said
from tests.support.live_job import LiveJob
from tests.support.places import SAMPLES
from tests.support.simulator import DDP, Job, Model, SlowHost, simulate

SMALL = Model(layers=2, kernels=2)


def shown(app):
    assert not app.run().exception
    return " ".join(one.value for one in [*app.subheader, *app.markdown]).replace("\\", "")


@pytest.mark.parametrize("given", ["", "*.json*"], ids=["folder", "glob"])
def test_traces_that_are_written_over(tmp_path, given):
    simulate(Job(DDP(3), SMALL, [SlowHost(40, ranks=[1])], steps=3), tmp_path)
    app = open_page("overview", tmp_path / given)
    assert "Rank 1" in shown(app)
    simulate(Job(DDP(3), SMALL, [SlowHost(40, ranks=[2])], steps=3), tmp_path)
    assert "Rank 2" in shown(app) and "Rank 1" not in shown(app)


def test_a_folder_that_is_collected_into_again(tmp_path):
    folder = shutil.copytree(SAMPLES / "ddp_slow_rank", tmp_path / "profilers")
    overview, history = open_page("overview", folder), open_page("history", folder)
    assert "Rank 2" in shown(overview)

    collect_again(folder, steps=40, us=77_000)  # It has no trace yet.
    assert "Rank 2" not in shown(overview) and "77.0 ms" in shown(overview)
    step_ms = figures(history.run())[-1]["data"][0]["y"]
    assert set(np.frombuffer(b64decode(step_ms["bdata"]), step_ms["dtype"])[:-1]) == {77}

    shutil.rmtree(folder)
    assert "does not exist" in said(overview.run())
    shutil.copytree(SAMPLES / "zero", folder)
    assert tracekit.load(folder).verdict in shown(overview)


def test_the_overview_follows_the_log_of_a_running_job(tmp_path):
    job = LiveJob(tmp_path)
    job.run_steps(40, us=100_000)
    app = open_page("overview", tmp_path)
    assert "500 ms" not in shown(app)
    job.run_steps(30, us=500_000)
    assert "500 ms" in shown(app)
    job.end()
