import math

import numpy as np
import pytest

from tracekit.job.scatter import critical_t, noise


@pytest.mark.parametrize("freedom", [1, 1.1, 1.7, 2, 2.2, 3, 5, 8, 20, 200])
def test_the_critical_value_encloses_95_percent_of_students_density(freedom):
    x = np.linspace(0, 1, 20_001)[1::2] * critical_t(np.array(float(freedom)))
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(freedom * math.pi)
    area = 2 * (scale * (1 + x**2 / freedom) ** (-(freedom + 1) / 2)).sum() * (x[1] - x[0])
    assert area == pytest.approx(0.95, abs=0.003)


@pytest.mark.parametrize("steps", [(2, 2), (3, 3), (1, 4), (4, 10)])
def test_pure_noise_is_rarely_called_a_change(steps):
    random = np.random.default_rng(0)
    a, b = (random.normal(size=(20_000, count)) for count in steps)
    spread = [side.std(axis=1, ddof=min(side.shape[1] - 1, 1)) for side in (a, b)]
    alarms = np.abs(a.mean(axis=1) - b.mean(axis=1)) > noise(spread[0], steps[0], spread[1], steps[1])
    assert 0.015 < alarms.mean() < 0.06
