import pytest

from tests.support.handmade import Handmade, load


def test_idle_time_after_a_sync_is_the_syncs(tmp_path):
    trace = (
        Handmade()
        .steps(0, 1000)
        .kernel(0, 5, 500)
        .op("aten::item", 10, 500)
        .call("cudaStreamSynchronize", 20, 500)
    )
    run = load(tmp_path, trace.op("aten::mm", 500, 600).kernel(595, 600, 1000))
    sync = run.syncs().iloc[0]
    assert (sync["site"], sync["blocked_us"], sync["refill_us"]) == ("aten::item", 480, 100)
    assert run.host()["host_us"][0] == 1000 - 480


def test_a_stall_longer_than_the_lost_lead_is_not_the_syncs(tmp_path):
    trace = Handmade().steps(0, 1000).kernel(0, 5, 50).call("cudaStreamSynchronize", 20, 50)
    run = load(tmp_path, trace.span("log metrics", 50, 900).kernel(900, 905, 1000))
    worst = run.host_sites().iloc[0]
    assert (worst["owner"], worst["site"], worst["exposed_us"]) == ("python", "log metrics", 850)


def test_python_is_named_by_its_frame_else_by_its_neighbours(tmp_path):
    trace = Handmade().steps(0, 1000).op("aten::mm", 0, 10).kernel(0, 5, 10).op("aten::relu", 990, 1000)
    assert load(tmp_path, trace).host_sites()["site"][0] == "between aten::mm and aten::relu"
    for name, start in (
        ("train.py(3): main", 0),
        ("train.py(9): augment", 20),
        ("<built-in function sleep>", 30),
    ):
        trace.span(name, start, 1000 - start, category="python_function")
    assert load(tmp_path, trace).host_sites()["site"][0] == "train.py(9): augment"


def test_a_full_launch_queue_is_not_dispatch_cost(tmp_path):
    trace = Handmade().steps(0, 200).kernel(0, 5, 110).call("cudaLaunchKernel", 10, 110)
    trace._add("kernel", "k", 110, 300, 0, 7, {"stream": 7, "correlation": 2})
    run = load(tmp_path, trace._add("overhead", "Command Buffer Full", 15, 110, -1, 0, {}))
    assert run.host()["host_us"][0] == 200 - 95
    assert run.launches()["cost_us"][0] == 5 + 5


def test_launches_count_a_graph_once_and_its_kernels_each(tmp_path):
    trace = Handmade().steps(0, 100).call("cudaGraphLaunch", 0, 20)
    for start, end in ((30, 33), (33, 36), (36, 100)):
        trace._add("kernel", "k", start, end, 0, 7, {"stream": 7, "correlation": 1})
    run = load(tmp_path, trace)
    assert run.launches().iloc[0].tolist() == [0, "cudaGraphLaunch", 1, 3, 2, 20, 20, 10, 10]
    kernel = run.kernels().iloc[0]
    assert (kernel["count"], kernel["total_us"], kernel["median_us"], kernel["max_us"]) == (3, 70, 3, 64)


def test_the_dispatch_bound_example_shows_what_each_owner_costs(dispatch_bound_run):
    import tracekit

    run = tracekit.load(dispatch_bound_run)
    owners = run.dispatch().query("rank == 0").set_index("owner")["host_us"]
    assert min(owners["dtensor"], owners["fsdp"], owners["optimizer"]) > 0
    assert owners.sum() == pytest.approx(run.ledger()["host_dispatch_us"][0])
    assert run.host()["unprofiled_step_us"].notna().all()
