"""Runs that have only a hang's dumps or a step log."""

import pytest

from tests.app.support import figures, open_page, said
from tests.support.dumps import entry, write_dumps
from tests.support.live_job import LiveJob
from tests.support.simulator import DDP, Job, Model, simulate
from tracekit.cli.dashboard import offered_runs
from tracekit_app.pages import PAGES


@pytest.fixture(scope="module")
def hang(tmp_path_factory):
    waiting = [entry("0", "all_reduce", 5)]
    return write_dumps(tmp_path_factory.mktemp("hang"), {0: waiting, 1: [], 2: waiting, 3: waiting})


def test_a_hang_shows_its_root_first(hang):
    assert offered_runs([str(hang)]) == [[str(hang)]]
    app = open_page("overview", hang)
    assert "Rank 1 never called it" in app.subheader[0].value
    assert app.dataframe[0].value["ranks"].tolist() == ["1", "0, 2, 3"]


@pytest.mark.parametrize("page", [name for name, page in PAGES.items() if page.needs_traces])
def test_pages_that_need_traces_say_so(hang, page):
    assert "This run has no trace" in said(open_page(page, hang))


def test_the_steps_before_a_hang_can_be_chosen_and_are_called_so(tmp_path):
    simulate(Job(DDP(2), Model(layers=1), steps=1), tmp_path)
    write_dumps(tmp_path, {0: [entry("0", "all_reduce", 5)], 1: []})
    app = open_page("overview", tmp_path)
    assert "never called it" in app.subheader[0].value
    assert "Step time" in app.selectbox(key="window").set_value(1).run().subheader[0].value
    assert "before the hang" in said(open_page("kernels", tmp_path))


def test_the_history_follows_a_running_job(tmp_path):
    job = LiveJob(tmp_path)
    job.run_steps(40, us=100_000)
    app = open_page("history", tmp_path)
    assert "has not ended" in app.main.caption[0].value
    assert figures(app)
    assert not app.dataframe

    job.run_steps(30, us=500_000)
    job.end()
    assert not app.run().exception
    assert "has not ended" not in app.main.caption[0].value
    assert app.dataframe[0].value[["kind", "first_step"]].to_numpy().tolist() == [["slowdown", 41]]
