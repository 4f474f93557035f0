"""The statistics, on launches whose true ratio is known."""

import math

import numpy as np
import pytest

from tests.support.simulated_bench import launch, simulated_bench
from tracekit.bench.intervals import critical_t, paired_ratio
from tracekit.bench.plan import Settings, Variant
from tracekit.bench.results import Series, results_of, timed_steps


def series(name, *launches):
    return Series(Variant(name, name), dict(enumerate(launches)))


def test_looking_after_every_round_keeps_the_error_rate():
    values = np.random.default_rng(0).normal(size=(4000, 100))
    counts = np.arange(1, 101)
    means = values.cumsum(axis=1) / counts
    variances = ((values**2).cumsum(axis=1) - counts * means**2)[:, 2:] / (counts[2:] - 1)
    t = np.abs(means[:, 2:]) / np.sqrt(variances / counts[2:])
    critical = [critical_t(count - 1, count, 0.05) for count in counts[2:]]
    assert 0.02 < (t > critical).any(axis=1).mean() < 0.05


def test_the_ratio_is_the_geometric_mean_and_two_rounds_give_no_interval():
    assert paired_ratio([(1, 2), (10, 80)]) == (pytest.approx(4), None, None)


@pytest.mark.parametrize("noise", ["skewed", "bursts"])
def test_equal_commands_are_not_told_apart_and_a_tenth_is_found(noise):
    random = np.random.default_rng(1)
    equal = [simulated_bench(random, noise, 0.05, 1.0).speed for _ in range(20)]
    faster = [simulated_bench(random, noise, 0.05, 0.9).speed for _ in range(10)]
    assert sum(speed in ("faster", "slower") for speed in equal) <= 1
    assert faster.count("faster") >= 9


def test_a_cold_first_launch_is_left_out():
    first = series("A", *map(launch, (900, 100, 100, 100)))
    second = series("B", *map(launch, (100, 100, 100, 100)))
    assert results_of([first, second], Settings())[1].speed == "equal"


def test_warm_up_lasts_as_long_as_any_command_needs():
    steady, slow_start = [math.nan] + [10] * 29, [math.nan] + [50] * 14 + [10] * 15
    assert timed_steps([series("A", launch(steady))], Settings()) == (10, 30)
    assert timed_steps([series("A", launch(steady)), series("B", launch(slow_start))], Settings()) == (15, 30)


def test_a_cost_in_every_fifth_step_counts():
    first, second = series("A", launch([10] * 30)), series("B", launch([10, 10, 10, 10, 60] * 6))
    assert results_of([first, second], Settings())[1].ratio == pytest.approx(2)
