import pytest

import tracekit
from tests.support.handmade import Handmade, load, rows


def test_python_is_named_by_its_frame_else_by_its_neighbours(tmp_path):
    trace = Handmade().steps(0, 1000).op("aten::mm", 0, 10).kernel(0, 5, 10).op("aten::relu", 990, 1000)
    assert load(tmp_path, trace).host_sites()["site"][0] == "between aten::mm and aten::relu"
    for name, start in (
        ("train.py(3): main", 0),
        ("train.py(9): augment", 20),
        ("<built-in function sleep>", 30),
    ):
        trace.frame(name, start, 1000 - start)
    assert load(tmp_path, trace).host_sites()["site"][0] == "train.py(9): augment"


def test_two_functions_between_the_same_operators_each_keep_their_time(tmp_path):
    trace = Handmade().steps(0, 93_000).frame("train.py(3): main", 0, 93_000)
    at = 0
    for name, length in [("train.py(20): log_metrics", 12_000), *[("data.py(7): tokenize", 10_000)] * 8]:
        trace.op("aten::mm", at, at + 100).kernel(at, at + 5, at + 50).frame(
            name, at + 100, at + 100 + length
        )
        at += 100 + length
    sites = load(tmp_path, trace.op("aten::mm", at, 93_000).kernel(at, at + 5, 93_000)).host_sites()
    assert rows(sites, "site", "host_us")[:2] == [
        ("data.py(7): tokenize", 80_000),
        ("train.py(20): log_metrics", 12_000),
    ]


def test_the_collectors_own_spans_do_not_name_a_place(tmp_path):
    trace = Handmade().steps(0, 1000).op("aten::mm", 0, 10).kernel(0, 5, 10).op("aten::relu", 990, 1000)
    trace.span("tracekit::gc", 20, 30).span("tracekit::gc", 970, 980)
    worst = load(tmp_path, trace).host_sites().iloc[0]
    assert (worst["site"], worst["host_us"]) == ("between aten::mm and aten::relu", 960)


def test_the_critical_path_gives_host_time_to_the_owners_that_dispatch_does(tmp_path):
    """The sync costs the host a lead of 80 us, so the first operator after it is refill."""
    trace = Handmade().steps(0, 1000).kernel(0, 5, 100).call("cudaStreamSynchronize", 20, 100)
    trace.op("aten::add", 100, 180).span("log", 180, 400).op("aten::mm", 400, 600).kernel(595, 600, 1000)
    run = load(tmp_path, trace)
    expected = {"sync_refill": 80, "python": 220, "operator": 205}
    path = run.critical_path().query("cause == 'host_dispatch'")
    assert path.groupby("owner")["time_us"].sum().to_dict() == expected
    assert dict(rows(run.dispatch(), "owner", "exposed_us")) == expected


def test_the_dispatch_bound_example_shows_what_each_owner_costs(dispatch_bound_run):
    run = tracekit.load(dispatch_bound_run)
    owners = run.dispatch().query("rank == 0").set_index("owner")["host_us"]
    assert min(owners["dtensor"], owners["fsdp"], owners["optimizer"]) > 0
    assert owners.sum() == pytest.approx(run.ledger()["host_dispatch_us"][0])
    assert run.host()["unprofiled_step_us"].notna().all()
