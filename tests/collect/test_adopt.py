"""Scripts that run torch.profiler themselves."""

import pytest

from tests.collect.support import manifest_of, one_each
from tests.support.raw import RawTrace


@pytest.mark.parametrize("wait", [0, 1, 2, 3, 4, 5, 7])
def test_its_schedule_may_fall_anywhere_in_ours(job, wait):
    result = job("own_schedule", wait=wait)
    theirs = RawTrace(result.output / f"iteration_{wait + 3}" / "rank0_trace.json")
    assert theirs.iterations_by_step() == one_each(wait + 1, wait + 2)
    assert theirs.metadata is None and not theirs.spans("tracekit::")
    (copy,) = (trace for trace in result.traces if trace.metadata["step_rule"] == "script")
    assert [event for event in copy.events if not event["name"].startswith("tracekit::")] == theirs.events
    backwards = copy.spans("tracekit::backward")
    assert len(backwards) == 2
    assert sum(len(copy.spans("autograd::engine", span)) for span in backwards) == len(
        copy.spans("autograd::engine")
    )


def test_its_output_is_unchanged_and_its_empty_last_window_is_left_out(job, bare_job):
    result = job("own_schedule", wait=0, repeat=0)
    assert result.stdout == bare_job("own_schedule", wait=0, repeat=0).stdout
    assert [trace.iterations_by_step() for trace in result.traces] == [
        one_each(n, n + 1) for n in (1, 4, 7, 10)
    ]


def test_its_file_of_our_name_is_neither_overwritten_nor_moved(job):
    first = job("own_schedule", wait=1, name="rank0_trace.json.gz")
    theirs = first.output / "iteration_4" / "rank0_trace.json.gz"
    assert RawTrace(theirs).metadata is None
    assert manifest_of(first.output)["ranks"]["0"]["files"][0]["path"] == "iteration_4/rank0_trace.2.json.gz"
    job("plain", folder=first.folder)
    assert list(theirs.parent.iterdir()) == [theirs]


@pytest.mark.parametrize(("at", "exports"), [(2, True), (4, False), (4, True), (7, False)])
def test_a_block_is_adopted_whether_or_not_it_is_exported(job, at, exports):
    result = job("own_block", at=at, exports=exports)
    assert sum(len(trace.spans("theirs")) for trace in result.traces) == 1
    assert not exports or len(RawTrace(result.folder / "own.json").spans("theirs")) == 1


def test_a_window_without_steps_is_adopted_when_it_is_all_there_is(job):
    assert len(job("own_inference").trace.spans("theirs")) == 1
