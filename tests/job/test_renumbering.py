from itertools import pairwise

import pytest

from tests.support.handmade import Handmade, load
from tracekit import TracekitError
from tracekit.report.overview import check_chosen


def meeting(rank, first, edges=(0, 1000, 2000, 3000), first_seq=None):
    """Each step closes with an all-reduce, at which rank 1 arrives 600 us after the others."""
    trace = Handmade(rank, 3).steps(*edges, first=first)
    for index, (start, end) in enumerate(pairwise(edges)):
        arrives, size = end - (100 if rank == 1 else 700), 1000 * (index + 1)
        trace.kernel(start, start + 5, arrives).all_reduce(start + 10, arrives, end, (0, 1, 2))
        if first_seq is not None:
            trace.events[-1]["args"]["Seq"] = first_seq + index
        trace.allocate(start + 2, index, 1000, size)
    return trace


def is_renumbered(run):
    return "step_numbers_differ" in set(run.warnings()["code"])


def test_steps_that_run_together_are_one_whatever_their_numbers(tmp_path):
    run = load(tmp_path, meeting(0, 5), meeting(1, 6), meeting(2, 5))
    assert is_renumbered(run)
    assert run.ledger()["comm_wait_us"].tolist() == pytest.approx([600, 0, 600])
    assert run.steps()["step"].tolist() == [5, 6, 7] * 3
    assert run.select(steps=[6]).memory_peaks()[["step", "peak_bytes"]].to_numpy().tolist() == [[6, 2000]] * 3
    with pytest.raises(TracekitError, match="Choose among 5-7"):
        run.select(steps=[8])


@pytest.mark.parametrize("first_step", [1000, 10_000])
def test_a_rank_that_was_recorded_a_step_later_keeps_its_numbers(tmp_path, first_step):
    edges = [0, first_step, first_step + 1000, first_step + 2000]
    run = load(tmp_path, meeting(0, 5, edges[:3]), meeting(1, 6, edges[1:]), meeting(2, 5, edges[:3]))
    assert not is_renumbered(run)
    assert run.select(steps=[6]).ledger()["comm_wait_us"].tolist() == pytest.approx([600, 0, 600])
    with pytest.raises(TracekitError, match="did not record the chosen steps"):
        check_chosen(run.select(ranks=[1], steps=[5]))


@pytest.mark.parametrize(("seq", "renumbered"), [(40, True), (41, False)])
def test_seq_tells_a_later_recording_from_a_clock_that_is_a_step_behind(tmp_path, seq, renumbered):
    ranks = meeting(0, 5, first_seq=40), meeting(1, 6, first_seq=seq), meeting(2, 5, first_seq=40)
    assert is_renumbered(load(tmp_path, *ranks)) == renumbered


def test_a_file_without_markers_is_not_said_to_count_differently(tmp_path):
    ranks = [meeting(rank, 5, (0, 1000)) for rank in range(3)]
    del ranks[1].events[0]
    assert not is_renumbered(load(tmp_path, *ranks))
