"""`--stop` ends every rank with status 0, and costs the job no checkpoint."""

import sys

import pytest

from tests.collect.support import manifest_of, one_each

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
STOP = {"stop": True}


def test_an_async_checkpoint_is_completed(job):
    result = job("async_checkpoint", STOP)
    assert result.stdout == "[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]\n"
    assert result.stderr.count("--stop waits up to 600 s") == 1


@pytest.mark.parametrize("how", ["thread", "upload", "worker", "poller", "process"])
def test_a_save_in_the_background_is_completed(job, how):
    result = job("saving", STOP, how=how)
    assert (result.folder / "saved").read_text() == "first half, second half"
    assert not result.told


def test_a_save_that_needs_an_absent_rank_is_no_success(job):
    result = job("deferred_save_without_a_peer", STOP, expect=1)
    assert "finalised" not in result.stdout
    assert "not every rank reached the stop" in "".join(result.told)


def test_a_signal_handler_runs_while_the_stop_waits(job):
    assert job("preempted_while_stopping", STOP).stdout == "pre-empted\n"


def test_a_save_that_takes_too_long_is_reported(job):
    result = job("saving", STOP, {"TRACEKIT_SAVE_LIMIT_SECONDS": "0"}, how="thread", seconds=100)
    assert "could not wait for a save in thread 'Thread-" in result.told[0]


def test_threads_that_save_nothing_are_not_waited_for(job):
    result = job("with_a_monitor", STOP)
    assert "--stop" not in "".join([result.stderr, *result.told])


@pytest.mark.parametrize(
    ("rank", "doing"),
    [(0, "receiving"), (1, "receiving"), (1, "blocked"), (1, "blocked after a step"), (1, "leaving")],
)
def test_a_rank_that_never_reaches_the_stop_is_ended_too(job, rank, doing):
    result = job("one_rank_is_left_behind", STOP, rank=rank, doing=doing)
    assert result.trace.iterations_by_step() == one_each(3, 4, 5)
    assert "gave up" not in "".join(result.told)
    assert (result.folder / "unwound").exists() == (doing == "receiving")
    if doing != "leaving":
        assert (result.folder / "log").read_text() == "not flushed"
        assert "--stop ended it" in manifest_of(result.output)["ranks"][str(rank)]["problem"]


@pytest.mark.parametrize("destroyed_by", ["script", "collector"])
def test_cuda_graphs_are_freed_before_the_group_is_destroyed(job, destroyed_by):
    result = job("graphs_hold_the_group", STOP, destroyed_by=destroyed_by)
    if "cannot mock" in result.stdout:
        pytest.skip("this torch has real CUDA graphs")
    assert result.stdout == "destroyed\n"


def test_an_exit_that_hangs_is_ended_after_its_save(job):
    result = job("slow_exit", STOP, how="hangs")
    assert (result.folder / "saved").read_text() == "first half, second half"
    assert "had not exited" in result.told[0]


def test_a_script_that_catches_the_stop_may_train_on(job):
    assert job("slow_exit", STOP, how="trains on").stdout == "finished\n"
