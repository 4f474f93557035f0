"""Windows of one rank, each step of which is one kernel that fills it."""

from itertools import accumulate

import pytest

import tracekit
from tests.support.handmade import Handmade
from tests.support.live_job import LiveJob
from tracekit.report.whole_run import verdict


def run_of(folder, *windows):
    """Each window is given by the microseconds of its steps."""
    for number, durations in enumerate(windows):
        edges = list(accumulate(durations, initial=number * 10**6))
        trace = Handmade().steps(*edges, first=10 * number + 1)
        for start, duration in zip(edges, durations, strict=False):
            trace.kernel(start, start + 10, start + duration)
        (folder / f"iteration_{number}").mkdir()
        trace.write(folder / f"iteration_{number}")
    return tracekit.load(folder)


def counted_windows(run):
    return sorted(set(run.steps().query("counted")["window"]))


def test_a_slow_window_is_described_and_compared_with_the_first(tmp_path):
    run = run_of(tmp_path, [1000] * 3, [5000] * 3, [1000] * 3)
    assert run.ledger()["step_us"].tolist() == [5000] and len(run.steps()) == 9
    assert run.warnings()["code"].tolist() == ["windows_differ"]
    assert "From window 1 to window 2" in verdict(run) and "from 1.00 ms to 5.00 ms" in verdict(run)
    assert run.select(ranks=[0]).typical_step_us == 5000


def test_a_recorded_spike_is_not_the_usual_step_and_is_weighed_by_its_period(tmp_path):
    live = LiveJob(tmp_path)
    for _ in range(10):
        live.run_steps(19, 100_000)
        live.run_steps(1, 1_100_000)
    live.end()
    for first, edges in ((3, [0, 100_000, 200_000, 300_000]), (100, [10**7, 10**7 + 1_100_000])):
        trace = Handmade().steps(*edges, first=first)
        for start in edges[:-1]:
            trace.kernel(start, start + 10, start + 100_000)
        if first == 100:
            trace.op(
                "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 10**7 + 100_000, edges[-1]
            )
        (tmp_path / f"iteration_{first}").mkdir()
        trace.write(tmp_path / f"iteration_{first}")
    run = tracekit.load(tmp_path)
    assert run.typical_step_us == 100_000 and "Window 2 holds one slow step" in verdict(run)
    (spike,) = run.findings().query("kind == 'periodic_spike'").to_dict("records")
    assert (spike["cause"], spike["saving_us"]) == ("data_loading", pytest.approx(1e6 / 20, rel=0.01))
    assert run.select(window=2).typical_step_us == 1_100_000


def test_the_warning_covers_every_one_of_many_windows(tmp_path):
    run = run_of(tmp_path, *[[1000] * 3] * 8, [1100] * 3, [5000] * 3)
    assert "1.00 ms to 1.10 ms in windows 1-9, 5.00 ms in window 10." in run.warnings()["message"].item()


def test_a_choice_of_window_or_steps_overrides_that(tmp_path):
    run = run_of(tmp_path, [1000] * 3, [5000] * 3)
    for part in (run.select(window=1), run.select(steps=[1, 2])):
        assert part.typical_step_us == 1000 and not len(part.warnings())


@pytest.mark.parametrize(
    ("windows", "counted"),
    [
        ([[1000] * 3, [1200] * 3], [1, 2]),
        ([[1000, 1000, 1600], [1500] * 3], [1, 2]),  # Their steps overlap.
        ([[1000] * 3, [3000] * 3, [3100] * 3], [2, 3]),
        ([[1000] * 3, [9000]], [2]),
        ([[1000] * 3, [9000], [2000] * 3], [3]),  # A lasting slowdown goes before a spike.
    ],
)
def test_which_windows_count(tmp_path, windows, counted):
    assert counted_windows(run_of(tmp_path, *windows)) == counted
