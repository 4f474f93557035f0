"""A step of 1,000 us, with 20 kernels of 40 us that each follow a gap of 10."""

import pytest

from tests.findings.rules.finding import finding_of
from tests.support.handmade import Handmade, load


def job(graphed):
    trace = Handmade().steps(0, 1000)
    if graphed:
        trace.call("cudaGraphLaunch", 0, 2)
    for index in range(20):
        launch = None if index < graphed else 6 * (index - graphed) + 3
        linked = {"correlation": 1} if index < graphed else {}
        trace.kernel(launch, 50 * index + 10, 50 * index + 50, args=linked)
    return trace.call("cudaDeviceSynchronize", 130, 1000)


@pytest.mark.parametrize(
    ("graphed", "advised"),
    [(0, "Launch the step as CUDA graphs"), (12, "only 60% of the kernels"), (19, "only fewer kernels")],
)
def test_the_advice_fits_how_much_of_the_step_is_graphed(tmp_path, graphed, advised):
    assert advised in finding_of(load(tmp_path, job(graphed)), "device_gaps")["advice"]
