"""Simulated jobs, loaded."""

import tracekit
from tests.support.simulator import simulate


def run_of(job, folder, **options):
    """The run, and the truth about it."""
    truth = simulate(job, folder)
    return tracekit.load(folder, cache=False, jobs=1, **options), truth
