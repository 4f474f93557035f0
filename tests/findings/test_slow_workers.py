import sys
from pathlib import Path

import pytest

import tracekit
from tests.collect.support import PYTHON, collect
from tests.findings.rules.finding import finding_of
from tests.support.handmade import Handmade, load
from tests.support.sampled import at, places, sampled

STEP = 100_000
STARTS = (0, STEP, 2 * STEP)
LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
SCRIPT = Path(__file__).with_name("slow_loaders.py")


def two_workers(busy=1.0, on_core=1.0, queued=0.0):
    """Over three steps. A batch takes three times as long in the dataset as in the collator."""
    busy_us = int(2 * 3 * STEP * busy)
    return {
        "lines": [["data.py", 20, "collate", 0], ["data.py", 10, "__getitem__", 0]],
        "line_us": [busy_us // 4, 3 * busy_us // 4],
        "sampled_us": [3 * STEP] * 2,
        "cpu_us": int(on_core * busy_us),
        "delay_us": int(queued * busy_us),
    }


def waiting(workers, cores=16, rank=0, world_size=1, wait=60_000):
    """Each step waits for its batch at train.py:5, and then uses a core for 40 ms."""
    noted = {
        "workers": workers,
        "cpu": {"steps": [[n, 40_000, 0, 40_000] for n in (1, 2, 3)], "torch_threads": 1, "cores": cores},
        "settings": {"loader_workers": 2},
        "samples": sampled(*((start + 50, at(5)) for start in STARTS)),
    }
    trace = Handmade(rank, world_size, tracekit=noted).steps(*STARTS, 3 * STEP)
    for start in STARTS:
        begin = start + wait
        trace.span(LOADER, start, begin).kernel(begin, begin + 10, begin + 39_000)
        trace.all_reduce(begin + 100, begin + 39_000, start + STEP - 10, ranks=tuple(range(world_size)))
        trace.call("cudaDeviceSynchronize", begin + 200, start + STEP)
    return trace


def test_the_wait_is_shared_among_the_workers_lines(tmp_path):
    finding = finding_of(load(tmp_path, waiting(two_workers())), "data_loading")
    assert places(finding) == [(10, pytest.approx(45_000, rel=0.01)), (20, pytest.approx(15_000, rel=0.01))]
    assert "`__getitem__` (data.py:10)" in finding["title"]


@pytest.mark.parametrize(
    ("workers", "cores", "advised"),
    [
        (two_workers(), 16, "5 workers could keep up"),  # 200 ms of loading in a step of 40 ms
        (two_workers(), 4, "4 workers could remove about 67%"),  # 240 ms on 4 cores: a step of 60 ms
        (two_workers(on_core=0.1), 2, "5 workers could keep up"),  # They wait for storage.
        (two_workers(on_core=0.8), 2, "would not help without more cores"),
        (two_workers(on_core=0.5, queued=0.5), 16, "would not help without more cores"),
        (two_workers(busy=0.3), 16, "would help little"),
    ],
)
def test_more_workers_are_advised_only_where_they_would_help(tmp_path, workers, cores, advised):
    advice = finding_of(load(tmp_path, waiting(workers, cores)), "data_loading")["advice"]
    assert advised in advice
    assert ("raise `num_workers` (now 2)" in advice) is ("could" in advised)


@pytest.mark.parametrize(
    "workers",
    [None, two_workers(busy=0.1), two_workers() | {"line_us": [1]}],
    ids=["absent", "idle", "damaged"],
)
def test_the_loop_keeps_the_line_unless_the_workers_explain_the_wait(tmp_path, workers):
    assert finding_of(load(tmp_path, waiting(workers)), "data_loading")["sites"][0]["line"] == 5


def test_a_straggler_gets_the_line_of_its_own_workers(tmp_path):
    quick = two_workers() | {"line_us": [6 * STEP, 0]}
    run = load(tmp_path, waiting(quick, 16, 0, 2, wait=100), waiting(two_workers(), 16, 1, 2))
    finding = finding_of(run, "straggler")
    assert finding["ranks"] == [1] and places(finding)[0] == (10, pytest.approx(45_000, rel=0.01))


@pytest.mark.skipif(sys.platform != "linux", reason="workers are sampled on Linux")
@pytest.mark.parametrize(("method", "slow_part"), [("fork", "dataset"), ("spawn", "collator")])
def test_real_workers_are_named_by_their_line_and_load_the_same(tmp_path, method, slow_part):
    result = collect(tmp_path, "-o", "run", "--", PYTHON, str(SCRIPT), method, slow_part)
    assert result.returncode == 0 and "warning" not in result.stderr, result.stderr
    site = finding_of(tracekit.load(tmp_path / "run"), "data_loading")["sites"][0]
    assert SCRIPT.read_text().splitlines()[site["line"] - 1].endswith(f"# the {slow_part}")
