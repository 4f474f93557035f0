"""Benches whose launches are drawn from a known distribution, so that the true ratio is known."""

import numpy as np

from tracekit.bench.launch import Launch
from tracekit.bench.plan import LEAST_ROUNDS, Settings, Variant
from tracekit.bench.results import Series, results_of


def _bursts(random, count):
    """A neighbour that comes and goes, and stays for a few launches."""
    return 2.0 * (np.cumsum(random.random(count) < 0.25) % 2) + 0.3 * random.normal(size=count)


# The logarithm of each launch's slowdown, in units of the scatter.
NOISES = {
    "normal": lambda random, count: random.normal(size=count),
    "skewed": lambda random, count: random.exponential(size=count),
    "drifting": lambda random, count: random.normal(size=count) + np.arange(count) / 5,
    "bursts": _bursts,
}


def launch(step_us, evidence=None, peak_bytes=1000):
    """`step_us` has the time of each step, or one for all."""
    times = np.full(9, float(step_us)) if np.isscalar(step_us) else np.array(step_us, float)
    return Launch(times[None], 1, peak_bytes, "GPU", evidence, None if evidence else "it is simulated")


def simulated_bench(random, noise, scatter, ratio):
    """The second command's result, after as many rounds as a bench would make."""
    settings = Settings(warmup=3)
    slowdowns = iter(np.exp(scatter * NOISES[noise](random, 2 * settings.most_rounds)))
    both = [(Series(Variant("A", "a")), 1000.0), (Series(Variant("B", "b")), 1000.0 * ratio)]
    for number in range(settings.most_rounds):
        for series, step_us in both[:: -1 if number % 2 else 1]:
            series.launches[number] = launch(step_us * next(slowdowns))
        if number + 1 >= LEAST_ROUNDS:
            result = results_of([series for series, _ in both], settings)[1]
            if result.is_clear:
                break
    return result
