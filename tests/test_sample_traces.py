import pytest

import tracekit
from sample_traces.rebuild import HERE, noise


@pytest.mark.parametrize(
    ("step_us", "own_seconds", "why"),
    [
        ([100, 105, 110], 9.5, ""),
        ([100, 105, 110], 6, "other processes used 40% of the CPU time"),
        ([100, 200, 180], 9.5, "its steps differ by 56%"),
    ],
)
def test_a_noisy_recording_is_refused(step_us, own_seconds, why):
    assert noise(step_us, machine_seconds=10, own_seconds=own_seconds) == why


def test_the_healthy_sample_is_faster_than_the_one_with_a_slow_rank():
    healthy, slow = (tracekit.load(HERE / name).typical_step_us for name in ("ddp", "ddp_slow_rank"))
    assert healthy < slow
