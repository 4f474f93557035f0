from tests.support.handmade import Handmade, load


def test_flame_graph_nests_calls_and_leaves_out_blocked_time(tmp_path):
    trace = Handmade().steps(0, 1000).span("model", 0, 900).op("aten::add", 0, 100).op("aten::mm", 100, 400)
    trace.kernel(395, 400, 900).call("cudaDeviceSynchronize", 500, 900)
    rows = load(tmp_path, trace).flame()
    assert rows[["depth", "name", "offset_us", "host_us", "exposed_us"]].to_numpy().tolist() == [
        [0, "model", 0, 500, 400],
        [1, "aten::mm", 0, 300, 300],
        [2, "cudaLaunchKernel", 0, 5, 5],
        [1, "aten::add", 300, 100, 100],
        [0, "(refill after host syncs)", 500, 100, 100],
    ]


def test_a_pipelines_microbatches_share_one_row(tmp_path):
    trace = Handmade().steps(0, 300).kernel(290, 295, 300)
    trace.span("PP:1F0", 0, 100).span("PP:1F1", 100, 200).span("PP:5B0", 200, 280)
    times = load(tmp_path, trace).flame().set_index("name")["host_us"]
    assert (times["PP:F"], times["PP:B"]) == (200, 80)
