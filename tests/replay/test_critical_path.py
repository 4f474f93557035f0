import tracekit
from tests.support.handmade import Handmade


def test_time_that_the_path_runs_over_twice_is_listed_once(tmp_path):
    """A copy starts on the stream 20 us before the kernel ahead of it ends, as with dependent launch."""
    trace = Handmade().steps(0, 20).kernel(0, 5, 100)
    trace.kernel(10, 80, 200, "Memcpy DtoD (Device -> Device)", category="gpu_memcpy")
    segments = tracekit.load(trace.write(tmp_path), cache=False).critical_segments()
    assert (segments["end_us"] - segments["start_us"]).sum() == 200
    assert segments[["start_us", "cause"]].to_numpy().tolist()[-1] == [100, "memory"]


def test_a_kernel_that_starts_as_it_is_launched_follows_the_kernel_before_it(tmp_path):
    """It starts during its launch call, but 1 us after the other ends: an earlier launch gains nothing."""
    trace = Handmade().steps(0, 110).kernel(0, 5, 100).kernel(98, 101, 200)
    path = tracekit.load(trace.write(tmp_path), cache=False).critical_path()
    assert path.groupby("cause", observed=True)["time_us"].sum()["compute"] == (100 - 5) + (200 - 101)
