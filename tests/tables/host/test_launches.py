from tests.support.handmade import Handmade, load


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
