"""Real launches: what is recorded of a job tells whether it trains the same."""

import pytest


def words(measured):
    assert [result.problem for result in measured.results if result.problem] == []
    return [result.training for result in measured.results[1:]]


def test_other_arithmetic_is_close(bench):
    measured = bench("learning.py", "", "", "fused", "accumulate", "scaler")
    assert words(measured)[:3] == ["same", "close", "close"]
    assert words(measured)[3] in ("same", "close")  # Scaling by a power of two is exact.
    assert [result.batch.samples for result in measured.results] == [16] * 5


def test_other_training_differs(bench):
    measured = bench("learning.py", "", "batch", "decay", "late", "last_update", "autocast", most_rounds=2)
    _, batch, decay, late, last_update, _ = measured.results
    assert words(measured) == ["differs"] * 5
    assert "8 samples per step, and that of A 16" in batch.training_note
    assert "weight_decay 0.02" in decay.training_note
    assert late.sameness.from_step == 6
    assert "parameters differ after step 7" in last_update.training_note


def test_autocast_is_close_if_numerics_may_change(bench):
    assert words(bench("learning.py", "", "autocast", "batch", allow_numerics=True)) == ["close", "differs"]


def test_all_ranks_count(bench):
    measured = bench("learning.py", "ddp", "ddp", "ddp rank1", most_rounds=2)
    assert words(measured) == ["same", "differs"]
    assert measured.results[0].batch.samples == 32


def test_shards_are_compared(bench):
    assert words(bench("learning.py", "fsdp", "fsdp", "ddp")) == ["same", "close"]


def test_commands_take_turns_and_the_first_round_runs_long(bench, tmp_path):
    measured = bench("learning.py", "order=A", "order=B later", steps=None, most_rounds=3)
    assert (tmp_path / "order.txt").read_text() == "ABBAAB"
    assert words(measured) == ["differs"]
    assert measured.results[1].sameness.from_step == 50


def test_a_gpu_is_timed_by_its_own_clock(bench):
    """The mocked GPU takes a second to run each step, which the host queues in far less."""
    assert bench("learning.py", "mock_gpu").results[0].step_us == pytest.approx(1e6)


def test_a_budget_that_is_too_small_is_said_so(bench):
    measured = bench("learning.py", "", "", budget_s=1e-6, most_rounds=30)
    assert (measured.launches, measured.results[1].speed) == (1, "unclear")
    assert "Give a larger `--budget`" in measured.notes[-1]
