from tests.support.handmade import Handmade, load, rows
from tests.support.sampled import at, module, sampled


def test_flame_graph_nests_calls_and_leaves_out_blocked_time(tmp_path):
    trace = Handmade().steps(0, 1000).span("model", 0, 900).op("aten::add", 0, 100).op("aten::mm", 100, 400)
    trace.kernel(395, 400, 900).call("cudaDeviceSynchronize", 500, 900)
    calls = load(tmp_path, trace).flame()
    assert calls[["depth", "name", "offset_us", "host_us", "exposed_us"]].to_numpy().tolist() == [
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


def test_flame_graph_has_the_sampled_frames_and_modules(tmp_path):
    samples = sampled((200, at(1) + module("Net") + at(5, function="forward")), (900, at(2)))
    trace = Handmade(tracekit={"samples": samples}).steps(0, 1000).op("aten::mm", 0, 300)
    assert rows(load(tmp_path, trace.kernel(290, 300, 400)).flame(), "depth", "name", "host_us")[:6] == [
        (0, "train.py(2): train", 700),
        (1, "(Python outside operators)", 700),
        (0, "train.py(1): train", 300),
        (1, "Net", 300),
        (2, "train.py(5): forward", 300),
        (3, "aten::mm", 300),
    ]
