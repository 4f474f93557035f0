"""The inspected steps do the job no harm, and cost only themselves when they cannot be had."""

import csv
import gzip
import json

import pytest

from tests.collect.support import manifest_of
from tests.collect.test_needless import dataflow_of, wasted_products

pytestmark = pytest.mark.usefixtures("inspecting")


def rank_zero(result):
    return manifest_of(result.output)["ranks"]["0"]


@pytest.mark.parametrize(
    ("scenario", "arguments"),
    [("exact", {}), ("lifetimes", {}), ("compiled", {"backend": "aot_eager"}), ("sharded", {})],
)
def test_the_job_cannot_tell(job, bare_job, scenario, arguments):
    inspected, bare = (run(f"inspected.{scenario}", **arguments) for run in (job, bare_job))
    assert sorted(inspected.stdout.splitlines()) == sorted(bare.stdout.splitlines()) != []
    assert "observer" not in inspected.stderr
    products = [one for one in dataflow_of(inspected).operators if "mm" in one.name]
    assert {one.step for one in products} == {0, 1}


def test_sharded_parameters_and_a_device_thread_look_needed(job):
    for result in (job("inspected.sharded"), job("on_device_thread", loop="plain")):
        assert wasted_products(dataflow_of(result)) == []


def test_the_file_is_listed_and_holds_no_values(job):
    result = job("inspected.exact")
    entry = rank_zero(result)["files"][0]["dataflow"]
    assert entry["path"] == "iteration_6/rank0_trace.dataflow"
    packed = (result.output / entry["path"]).read_bytes()
    assert len(packed) == entry["bytes"]
    text = gzip.decompress(packed).decode()
    assert "hunter2" not in text and "0.12345" not in text
    json.loads(text, parse_float=pytest.fail)
    assert not list(result.folder.rglob("*.operators"))


def test_an_earlier_runs_file_moves_with_its_trace(job, tmp_path):
    job("plain", folder=tmp_path)
    result = job("plain", {"inspect": False}, folder=tmp_path)
    (moved,) = result.output.rglob("*.dataflow")
    assert moved.relative_to(result.output).parts[0] == "earlier"


@pytest.mark.parametrize(("inspect", "disturbed"), [(True, range(2, 9)), (False, range(2, 7))])
def test_the_step_log_marks_them(job, inspect, disturbed):
    with (job("plain", {"inspect": inspect}, steps=12).output / "live/rank0/steps.csv").open() as file:
        marked = [int(row["step"]) for row in csv.DictReader(file) if row["profiled"] == "1"]
    assert marked == list(disturbed)


@pytest.mark.parametrize(("inspect", "steps"), [(True, 8), (False, 6)])
def test_stop_waits_for_them(job, inspect, steps):
    result = job("plain", {"stop": True, "inspect": inspect}, steps=100)
    assert rank_zero(result)["steps"] == steps
    assert (dataflow_of(result) is not None) == inspect


@pytest.mark.parametrize(
    ("by", "reason"),
    [
        ("an observer from the start", "observer"),
        ("an observer", "observer"),
        ("a profiler", "own profiler"),
        ("cProfile", "Python profiler"),
        ("a capture", "CUDA graph"),
        ("a failure", "ZeroDivisionError"),
        ("slowness", "cost more than"),
        ("the end", "ended"),
    ],
)
def test_they_give_way_and_the_window_is_kept(job, by, reason):
    result = job("inspected.disturbed", by=by)
    assert reason in rank_zero(result)["not_inspected"]
    assert rank_zero(result)["files"][0]["steps"] == [3, 4, 5]
    assert dataflow_of(result) is None
    first = {"a profiler": ["['aten::ones', 'aten::sum']"], "a capture": ["None"]}.get(by, [])
    assert result.stdout.splitlines() == ([] if by == "the end" else [*first, "None True"])
    if "observer" in by:
        own = (result.folder / "own.json").read_text()
        assert own.count('"name": "aten::linear"') == 2 * 4
        assert "tracekit::dataflow" not in own


def test_a_forked_child_leaves_them_whole(job):
    flow = dataflow_of(job("inspected.disturbed", by="a fork"))
    assert [one.step for one in flow.operators if one.name == "aten::linear"] == [0, 0, 1, 1]
