import zlib

import pytest

from tests.findings.rules.finding import finding_of, findings_of
from tests.support.handmade import Handmade, load
from tests.support.sampled import at, places, sampled
from tracekit.report.terminal import findings_text

STEP = 100_000
STARTS = (0, STEP, 2 * STEP)
LINES = [
    ["logs.py", 1, "write", zlib.crc32(b"json.dumps(history)")],
    ["train.py", 7, "train", 0],
    ["logs.py", 2, "write", 0],
]


def held(*waits):
    """Each is the holder's line and the milliseconds, in every step. Training waits at train.py:7."""
    rows = [[step, "writer", line, 1, 1000 * ms] for step in (1, 2, 3) for line, ms in waits]
    return {"lines": LINES, "waits": rows}


def stalling(gil, on_gpu=False, tokenizing=0):
    """Each step stands for 40 ms at line 7, computes, and ends with `tokenizing` us of Python at line 9."""
    stacks = [(start + time, at(line)) for start in STARTS for time, line in ((20_000, 7), (99_000, 9))]
    noted = {"gil": gil, "samples": sampled(*stacks)}
    trace = Handmade(backend="nccl" if on_gpu else "gloo", tracekit=noted).steps(*STARTS, 3 * STEP)
    for start in STARTS:
        begin, end = start + 40_000, start + STEP - tokenizing
        trace.op("aten::mm", begin, end)
        if on_gpu:
            trace.kernel(begin, begin + 5, end)
    return trace


@pytest.mark.parametrize("on_gpu", [False, True])
def test_the_holder_is_blamed_and_not_the_line_that_waits(tmp_path, monkeypatch, on_gpu):
    run = load(tmp_path, stalling(held((0, 36)), on_gpu))
    assert not findings_of(run, "host_bound")
    top = run.findings().iloc[0]
    assert top["kind"] == "gil_contention" and "36.0 ms" in top["title"] and "`writer`" in top["title"]
    assert places(top) == [(1, 36_000)] and top["saving_us"] == pytest.approx(36_000, rel=0.01)
    (tmp_path / "logs.py").write_text("json.dumps(history)\n")
    monkeypatch.chdir(tmp_path)
    assert "logs.py:1   json.dumps(history)" in findings_text(run, 100)


def test_waits_without_a_line_are_shared_among_the_threads_lines(tmp_path):
    run = load(tmp_path, stalling(held((2, 5), (0, 15), (None, 20))))
    assert places(finding_of(run, "gil_contention")) == [(1, 30_000), (2, 10_000)]


def test_the_thread_is_named_even_if_no_line_was_seen(tmp_path):
    finding = finding_of(load(tmp_path, stalling(held((None, 40)))), "gil_contention")
    assert "`writer`" in finding["title"] and finding["sites"] == []


def test_slow_python_of_the_training_thread_keeps_its_own_time(tmp_path):
    run = load(tmp_path, stalling(held((0, 40)), tokenizing=30_000))
    assert places(finding_of(run, "host_bound")) == [(9, pytest.approx(30_000, rel=0.01))]


@pytest.mark.parametrize("gil", [None, held((0, 1)), {"lines": 3}], ids=["absent", "brief", "damaged"])
def test_silent_without_long_waits(tmp_path, gil):
    assert load(tmp_path, stalling(gil)).findings()["kind"].tolist() == ["host_bound"]


def test_a_thread_on_one_rank_is_not_also_a_straggler_at_the_waiting_line(tmp_path):
    def kinds_and_ranks(folder, gil):
        traces = [Handmade(0, 2, tracekit={"gil": gil}), Handmade(1, 2)]
        for trace, late in zip(traces, (40_000, 0), strict=True):
            trace.steps(*STARTS, 3 * STEP)
            for start in STARTS:
                begin = start + late
                trace.kernel(begin, begin + 10, begin + 59_000)
                trace.all_reduce(begin + 100, begin + 59_000, start + STEP - 10)
                trace.call("cudaDeviceSynchronize", begin + 200, start + STEP)
        folder.mkdir()
        return load(folder, *traces).findings()[["kind", "ranks"]].to_numpy().tolist()

    assert kinds_and_ranks(tmp_path / "unknown", None) == [["straggler", [0]]]
    assert kinds_and_ranks(tmp_path / "known", held((0, 36))) == [["gil_contention", [0]]]
