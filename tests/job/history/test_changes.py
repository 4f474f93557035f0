"""Made-up step times, written by the collector's own log and read as a user's would be."""

import numpy as np
import pytest

from tracekit.errors import TracekitError
from tracekit.job.history.changes import changes_that_matter, description, were_typical
from tracekit.job.history.series import series_of, step_history
from tracekit.read.step_log import read_step_log
from tracekit_collectors.protocol.live import RankFolder
from tracekit_collectors.protocol.step_log import EXACT_STEPS, MERGED_ROWS, Row, StepLog
from tracekit_collectors.steps.step_parts import PARTS

USUAL_US = 100_000


@pytest.fixture
def series(tmp_path):
    def build(steps, *added_by_rank, noise=0.03, seed=0, profiled=(), on_accelerator=False):
        """For each rank: the part that grows, and a function from step numbers to the time that it adds."""
        logs, numbers = {}, np.arange(1, steps + 1)
        for rank, (part, added) in enumerate(added_by_rank):
            half = USUAL_US / 2 * np.random.default_rng([seed, rank]).lognormal(0, noise, steps)
            parts = {name: half * (name in ("forward", "backward")) for name in (*PARTS, "other")}
            parts[part] = parts[part] + added(numbers)
            total = sum(parts.values())
            flags = [np.isin(numbers, profiled), 0 * numbers]
            columns = [numbers, 1 + 0 * numbers, total.cumsum() / 1000, total, *map(parts.get, PARTS), *flags]
            rows = list(
                map(Row._make, np.column_stack([*columns, total, total, numbers]).astype(int).tolist())
            )
            path = tmp_path / f"{len(list(tmp_path.iterdir()))}"
            folder = RankFolder(str(path))
            log = StepLog(folder)
            for first in range(0, steps, 1000):
                log.extend(rows[first : first + 1000])
            folder.close()
            logs[rank] = read_step_log(path / "steps.csv")
        return series_of(logs, on_accelerator)

    return build


def from_step(first, added_us=400_000):
    return lambda steps: added_us * (steps >= first)


def every(period, added_us):
    return lambda steps: added_us * (steps % period == 0)


def test_a_slowdown_has_its_step_its_rank_and_its_share(series):
    job = series(59, ("backward", from_step(40)), ("data", from_step(40)))
    (change,) = changes_that_matter(job)
    assert (change.kind, change.first_step, change.ongoing) == ("slowdown", 40, True)
    assert (change.part, change.ranks) == ("data", (1,))
    assert change.lost_us / job.total_us == pytest.approx(20 * 4 / (59 + 20 * 4), abs=0.01)
    assert were_typical(job, [3, 4, 5], USUAL_US) is False
    assert were_typical(job, [50, 51, 52], 6 * USUAL_US) is True


def test_a_slowdown_that_passes_has_an_end(series):
    (change,) = changes_that_matter(series(1000, ("other", lambda s: 100_000 * ((s >= 300) & (s < 400)))))
    assert (change.first_step, change.last_step, change.ongoing) == (300, 399, False)


@pytest.mark.parametrize(
    ("parts", "on_accelerator", "blamed"),
    [
        (["backward", "backward", "optimizer"], False, (2,)),
        (["backward", "forward"], False, (1,)),
        (["backward", "other"], False, ()),  # Either could be the one that waits.
        (["backward", "backward"], False, ()),
        (["backward", "backward", "other"], True, ()),  # Rank 2 may be the only one that syncs.
        (["other", "data", "data"], True, (1, 2)),
    ],
)
def test_a_rank_is_blamed_only_where_the_log_can_tell(series, parts, on_accelerator, blamed):
    job = series(80, *((part, from_step(40)) for part in parts), on_accelerator=on_accelerator)
    assert changes_that_matter(job)[0].ranks == blamed


@pytest.mark.parametrize("steps", [200, 20_000])
def test_drift(series, steps):
    job = series(steps, ("optimizer", lambda s: 50_000 * s / steps))
    (change,) = changes_that_matter(job)
    assert (change.kind, change.part) == ("drift", "optimizer")
    assert change.after_us == pytest.approx(150_000, rel=0.03)
    assert change.lost_us / job.total_us == pytest.approx(25 / 125, abs=0.04)


@pytest.mark.parametrize(
    ("steps", "period"), [(250, 100), (1050, 100), (40_050, 100), (40_050, 5000), (60, 5)]
)
def test_periodic_spikes_also_in_merged_rows(series, steps, period):
    job = series(
        steps, ("checkpoint", every(period, 20_000 * period)), ("backward", every(period, 20_000 * period))
    )
    (change,) = changes_that_matter(job)
    assert (change.period, change.first_step, change.count) == (period, period, steps // period)
    assert change.lost_us == pytest.approx(steps // period * 20_000 * period, rel=0.02)
    assert "saving a checkpoint on rank 0" in description(job, change)


@pytest.mark.parametrize(("first", "last"), [(200, 290), (20, 110), (150, 180)])
def test_periodic_spikes_that_begin_late_or_end_early(series, first, last):
    def added(steps):
        hiccups = 80_000 * np.isin(steps, [first - 10, 7, 10, 130, 133, 240])  # most of them on time
        return every(10, 600_000)(steps) * ((steps >= first) & (steps <= last)) + hiccups

    job = series(299, ("backward", added), ("data", added))
    (change,) = changes_that_matter(job)
    assert (change.period, change.first_step, change.last_step, change.ranks) == (10, first, last, (1,))
    assert change.lost_us == pytest.approx(((last - first) / 10 + 1) * 600_000, rel=0.03)
    assert (f"to step {last}," in description(job, change)) is (last < 290)


def test_short_irregular_spikes_that_add_up(series):
    slow_steps = np.random.default_rng(0).choice(np.arange(5, 300), 20, replace=False)
    (change,) = changes_that_matter(series(300, ("data", lambda s: 150_000 * np.isin(s, slow_steps))))
    assert (change.kind, change.count, change.part) == ("spikes", 20, "data")
    assert change.lost_us == pytest.approx(20 * 150_000, rel=0.03)


def test_two_periods_and_a_slowdown_at_once(series):
    def added(steps):
        return every(100, 2e6)(steps) + every(70, 1e6)(steps) + from_step(1525, 50_000)(steps)

    changes = changes_that_matter(series(2000, ("other", added)))
    assert {(change.period, change.first_step) for change in changes} == {(100, 100), (70, 70), (None, 1525)}


@pytest.mark.parametrize(("steps", "noise"), [(30, 0.1), (300, 0.03), (300, 0.15), (9000, 0.15)])
def test_a_steady_job_has_no_change_despite_noise_warm_up_and_the_profiler(series, steps, noise):
    def added(numbers):
        return 5e6 * (numbers == 1) + 300_000 * np.isin(numbers, range(10, 16))

    for seed in range(3 if steps > 1000 else 15):
        job = series(steps, ("forward", added), noise=noise, seed=seed, profiled=range(10, 16))
        assert changes_that_matter(job) == []


def test_the_log_is_bounded_and_loses_no_time(series):
    steps = 70_000
    history = step_history(series(steps, ("data", every(100, 1e6)), noise=0))
    assert len(history) <= 2 * EXACT_STEPS + MERGED_ROWS
    assert history["steps"].sum() == steps and (history["steps"].tail(EXACT_STEPS) == 1).all()
    assert (history["duration_us"] * history["steps"]).sum() == pytest.approx(steps * USUAL_US + 700 * 1e6)
    assert history["slowest_us"].max() == USUAL_US + 1e6


def test_a_line_that_is_being_written_is_left_out_and_damage_is_named(series, tmp_path):
    series(20, ("data", from_step(99)))
    path = tmp_path / "0" / "steps.csv"
    path.write_text(path.read_text() + "21,1,17")
    assert len(read_step_log(path)) == 20
    path.write_text(path.read_text() + "x\n")
    with pytest.raises(TracekitError, match=r"steps\.csv is no sound step log"):
        read_step_log(path)
