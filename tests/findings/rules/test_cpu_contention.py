import pytest

from tests.findings.rules.finding import findings_of
from tests.support.handmade import Handmade, load

STEP = 100_000
CALLS = ["view", "as_strided", "mm", "add", "mul", "empty", "relu", "sum"]


def contention(run):
    return findings_of(run, "cpu_contention")


def cpu_job(folder, ran_ms, waited_ms, ranks=1, settings=None, **cpu):
    """Three steps of 100 ms, each of them one operator."""
    steps = [[number, 1000 * ran_ms, 1000 * waited_ms, 1000 * ran_ms] for number in (1, 2, 3)]
    noted = {"cpu": {"steps": steps, "torch_threads": 1, "cores": 8} | cpu, "settings": settings or {}}
    traces = [Handmade(rank, ranks, "gloo", tracekit=noted) for rank in range(ranks)]
    for trace in traces:
        trace.steps(0, STEP, 2 * STEP, 3 * STEP)
        for start in (0, STEP, 2 * STEP):
            trace.op("aten::mm", start, start + STEP)
    return load(folder, *traces)


@pytest.mark.parametrize(
    ("set_up", "reason", "advised"),
    [
        ({}, "other threads or processes", "`top`"),
        (
            {"ranks": 2, "torch_threads": 8},
            "2 ranks share 8 cores, with 8 torch threads",
            "OMP_NUM_THREADS=4",
        ),
        ({"ranks": 4, "cores": 2}, "4 ranks share 2 cores", "more cores"),
        ({"quota_cores": 0.5, "throttled_us": 110_000}, "CPU quota of 0.5 cores", "limits.cpu"),
        ({"settings": {"loader_workers": 16}}, "16 loader workers", "`num_workers` (now 16)"),
    ],
)
def test_run_queue_delay_is_traced_to_the_setting_behind_it(tmp_path, set_up, reason, advised):
    (finding,) = contention(cpu_job(tmp_path, ran_ms=60, waited_ms=40, **set_up))
    assert "40.0 ms per step" in finding["title"] and reason in finding["title"]
    assert advised in finding["advice"]
    assert (finding["saving_us"], finding["saving_basis"]) == (pytest.approx(40_000), "bound")


@pytest.mark.parametrize(
    ("ran_ms", "waited_ms", "set_up"),
    [(90, 10, {}), (20, 1, {}), (99, 1, {"torch_threads": 64}), (60, 40, {"steps": "damaged"})],
    ids=["a little delay", "asleep", "many threads that do no harm", "damaged"],
)
def test_silent_without_much_delay(tmp_path, ran_ms, waited_ms, set_up):
    assert contention(cpu_job(tmp_path, ran_ms, waited_ms, **set_up)) == []


def stalling_gpu_job(folder, stalling):
    """Ten rounds of the calls, each 20 us long and with a kernel. Those in `stalling` stall for 10 ms."""
    trace, now = Handmade(), 0
    for index in range(10 * len(CALLS)):
        length = 20 + 10_000 * (index in stalling)
        trace.op(f"aten::{CALLS[index % len(CALLS)]}", now, now + length)
        now += length
        trace.kernel(now - 5, now, now + 20)
    return load(folder, trace.steps(0, now + 20))


def test_stalls_at_ever_different_places_are_put_down_to_the_scheduler(tmp_path):
    run = stalling_gpu_job(tmp_path, stalling=range(0, 72, 9))  # once in each of the eight calls
    top = run.findings().iloc[0]
    assert top["kind"] == "cpu_contention" and "8 different calls" in top["evidence"]
    assert top["saving_us"] == pytest.approx(80_000, rel=0.01)


@pytest.mark.parametrize(
    "stalling", [(2, 10, 18, 26, 3, 11, 19, 27), range(2, 8)], ids=["at two places", "never in a view"]
)
def test_slow_calls_and_lazy_initialisation_are_not(tmp_path, stalling):
    assert set(stalling_gpu_job(tmp_path, stalling).findings()["kind"]) == {"host_bound"}
