"""One CPU step of 100 ms: a matrix product, and then 40 all-reduces of 500 us with Python between them."""

import pytest

from tests.findings.rules.finding import finding_of
from tests.support.handmade import Handmade, load
from tests.support.sampled import at, sampled

STEP, CALLS, EACH, PYTHON = 100_000, 40, 500, 250
LOOP_BEGINS = STEP - CALLS * (EACH + PYTHON)


def saving_us(folder, **noted):
    traces = [Handmade(rank, 2, "gloo", tracekit=noted).steps(0, STEP) for rank in range(2)]
    for trace in traces:
        trace.op("aten::mm", 0, LOOP_BEGINS)
        for start in range(LOOP_BEGINS + PYTHON, STEP, EACH + PYTHON):
            trace.op("c10d::allreduce_", start, start + 1)
            inputs = {"Input Dims": [[1]], "Input type": ["float"]}
            trace.span("gloo:all_reduce", start + 1, start + EACH, tid=9, **inputs)
            trace.span("tracekit::wait", start + 1, start + EACH)
    return finding_of(load(folder, *traces), "small_collectives")["saving_us"]


def test_the_ceiling_is_all_but_one_of_them(tmp_path):
    assert saving_us(tmp_path) == pytest.approx((CALLS - 1) * EACH, rel=0.02)


def test_the_ceiling_takes_in_the_python_of_their_loop(tmp_path):
    samples = sampled((10, at(5)), *((time, at(9)) for time in range(LOOP_BEGINS + 10, STEP, 250)))
    assert saving_us(tmp_path, samples=samples) == pytest.approx(
        (CALLS - 1) * EACH + CALLS * PYTHON, rel=0.03
    )


def test_the_ceiling_takes_in_the_time_that_gloo_takes_from_the_core(tmp_path):
    own_us, lost_us = STEP - CALLS * EACH, 6000
    cpu = {"steps": [[1, own_us - lost_us, lost_us, STEP]], "torch_threads": 1, "cores": 2}
    assert saving_us(tmp_path, cpu=cpu) == pytest.approx((CALLS - 1) * EACH + lost_us, rel=0.02)
