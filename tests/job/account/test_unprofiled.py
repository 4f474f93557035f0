"""The cost of profiling is given only where the steps with and without it are comparable."""

from itertools import accumulate

import pytest

from tests.support.handmade import Handmade, load
from tracekit.report.overview import profiler_line


def line_for(folder, recorded_us=(12_000, 12_000, 12_000), gpu=True, **metadata):
    """Each step is one kernel or operator, so the profiler's events cost next to nothing."""
    trace = Handmade(backend="nccl" if gpu else "gloo", tracekit={"version": 1, **metadata})
    edges = [0, *accumulate(recorded_us)]
    trace.steps(*edges)
    for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        trace.op("aten::mm", start, start + 20 if gpu else end)
        if gpu:
            trace.kernel(start + 1, start + 10, end)
    return profiler_line(load(folder, trace))


def test_a_gpu_job_is_judged_by_device_time(tmp_path):
    line = line_for(tmp_path, unprofiled_step_us=[50] * 5, unprofiled_device_step_us=[10_000] * 5)
    assert line == "Profiling slowed the step by 20%, judging by 5 unprofiled steps of 10.0 ms."


def test_a_cpu_job_is_judged_by_host_time(tmp_path):
    assert "by 20%" in line_for(tmp_path, gpu=False, unprofiled_step_us=[10_000] * 5)


def test_a_difference_within_the_noise_is_no_slowdown(tmp_path):
    line = line_for(tmp_path, unprofiled_device_step_us=[10_500, 11_000, 11_600, 12_200, 12_500])
    assert "did not slow the step measurably" in line


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ({"unprofiled_step_us": [50] * 5}, "not timed on the GPU"),
        ({"unprofiled_device_step_us": [10_000]}, "too few"),
        ({"unprofiled_device_step_us": [10_000] * 5, "compilations": 1}, "torch.compile compiled"),
        ({"unprofiled_device_step_us": [5_000, 8_000, 10_000, 14_000, 19_000]}, "varies too much"),
        (
            {"unprofiled_device_step_us": [10_000] * 5, "recorded_us": [12_000, 6_000, 20_000]},
            "varies too much",
        ),
        (
            {"unprofiled_device_step_us": [6_000] * 5},
            "more than profiling explains (12.0 ms against 6.00 ms)",
        ),
        ({"unprofiled_device_step_us": [24_000] * 5}, "more than profiling explains"),
    ],
)
def test_no_figure_is_given_for_steps_that_are_not_comparable(tmp_path, job, reason):
    line = line_for(tmp_path, **job)
    assert reason in line
    assert "%" not in line


@pytest.mark.parametrize("noted", [None, [], "text", [0, 5], [-1.0]])
def test_nothing_is_said_without_sound_times(tmp_path, noted):
    assert line_for(tmp_path, unprofiled_step_us=noted, unprofiled_device_step_us=noted) == ""
