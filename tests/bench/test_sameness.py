"""Whether training is the same, from handmade losses and parameters."""

import numpy as np
import pytest

from tracekit.bench.launch import Evidence
from tracekit.bench.sameness import sameness

START = np.linspace(1, 2, 50)


def learnt(losses, distance=0.1):
    return Evidence(
        len(losses),
        np.array(losses),
        layout=1,
        early_parameters=START,
        parameters=START + distance,
        checksum=distance,
    )


def curve(steps=32):
    return np.linspace(3, 2, steps)


def unseeded(random, count, shift=0.0, distance=0.1):
    return [
        learnt(curve() + shift + random.normal(0, 0.1, 32), distance * random.normal(1, 0.02))
        for _ in range(count)
    ]


def test_rounding_may_grow_but_not_jump():
    growing = 1e-7 * 1.3 ** np.arange(32)
    jumping = np.where(np.arange(32) < 20, 1e-7, 2e-3)
    ours = [learnt(curve())] * 2
    assert sameness(ours, [learnt(curve() * (1 + growing))], "A").word == "close"
    found = sameness(ours, [learnt(curve() * (1 + jumping))], "A")
    assert (found.word, found.from_step) == ("differs", 20)


def test_one_launch_of_the_first_command_cannot_show_that_it_repeats_itself():
    found = sameness([learnt(curve())], [learnt(curve() + 1)], "A")
    assert (found.word, found.needs_launches) == ("unknown", True)


def test_a_late_change_counts_once_the_first_command_has_repeated_itself_that_far():
    long, short = learnt(curve(200)), learnt(curve(200)[:32])
    changed = learnt(curve(200) + 0.01 * (np.arange(200) >= 150))
    assert sameness([long, short], [changed, short], "A").needs_steps == 200
    assert sameness([long, short, long], [changed, short], "A").from_step == 150
    assert sameness([long, short, changed], [changed, short], "A").word == "same"


def test_a_loss_that_is_not_finite_is_never_the_same():
    broken = learnt([*curve(31), np.nan])
    assert sameness([learnt(curve())], [broken], "A").word == "differs"
    assert sameness([broken], [broken], "A").word == "unknown"


def test_without_losses_or_parameters_nothing_is_known():
    assert sameness([Evidence(8, None)], [Evidence(8, None)], "A").word == "unknown"
    inference = Evidence(8, None, early_parameters=START, parameters=START, checksum=1)
    assert sameness([inference], [inference], "A").word == "unknown"


def test_an_unseeded_job_never_differs_from_itself():
    random = np.random.default_rng(0)
    words = [sameness(unseeded(random, 8), unseeded(random, 8), "A").word for _ in range(50)]
    assert "differs" not in words
    assert words.count("close") >= 40


@pytest.mark.parametrize("change", [{"shift": 0.2}, {"distance": 0.12}])
def test_an_unseeded_job_differs_beyond_its_scatter(change):
    random = np.random.default_rng(0)
    assert sameness(unseeded(random, 6), unseeded(random, 6, **change), "A").word == "differs"
