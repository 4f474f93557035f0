"""`tracekit.profile`."""

import signal
import sys

import pytest

import tracekit
from tests.collect.support import PYTHON, manifest_of, one_each, traces_in

pytestmark = pytest.mark.skipif(sys.executable != PYTHON, reason="the job's environment lacks tracekit")


@pytest.mark.parametrize(("by_hand", "rule"), [(False, "optimizer"), (True, "manual")])
def test_it_records_a_loop_that_was_set_up_before_it(bare_job, by_hand, rule):
    result = bare_job("in_script", by_hand=by_hand, active=2)
    (trace,) = traces_in(result.folder / "inside")
    assert trace.iterations_by_step() == one_each(3, 4)
    assert trace.metadata["step_rule"] == rule
    assert result.stdout == "rank0_trace.json.gz\n"
    assert not list(result.folder.rglob(".*"))


@pytest.mark.parametrize(("ends", "status"), [("raise", 1), ("terminate", -signal.SIGTERM)])
def test_the_window_is_kept_when_the_script_ends_in_it(bare_job, ends, status):
    result = bare_job("in_script", ends=ends, expect=status)
    assert traces_in(result.folder / "inside")[0].metadata["partial_step"] == 5


def test_an_empty_result_is_explained(bare_job):
    assert "saw 8 steps, needed 14" in bare_job("in_script", skip=10).stderr


def test_ranks_share_a_run_and_a_rerun_moves_it_aside(bare_job, tmp_path):
    for _ in range(2):
        bare_job("ranks", size=2, work="ddp_in_script", folder=tmp_path)
    folders = [tmp_path / "inside", *tmp_path.glob("inside/earlier/*")]
    run_ids = [[trace.metadata["run_id"] for trace in traces_in(folder)] for folder in folders]
    assert run_ids == [[manifest_of(folder)["run_id"]] * 2 for folder in folders]
    assert len({ids[0] for ids in run_ids}) == 2


def test_it_takes_over_from_collect(job):
    result = job("in_script")
    assert traces_in(result.folder / "inside")[0].iterations_by_step() == one_each(3, 4, 5)
    assert "tracekit.profile" in result.why_nothing


def test_bad_arguments():
    with pytest.raises(tracekit.TracekitError, match="active is 0"), tracekit.profile(active=0):
        pass
