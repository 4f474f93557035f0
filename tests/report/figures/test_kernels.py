from tests.support.handmade import Handmade, load
from tracekit.report.figures import kernels


def test_top_kernels_draws_copies_apart_from_compute(tmp_path):
    trace = Handmade().steps(0, 600).kernel(0, 5, 305, "gemm").all_reduce(10, 305, 505)
    trace.kernel(20, 505, 600, "Memcpy HtoD (Pinned -> Device)", category="gpu_memcpy")
    figure = kernels.top(load(tmp_path, trace)).figure
    assert figure.layout.yaxis.ticktext[2].startswith("Memcpy HtoD")
    assert {bar.name: list(bar.x) for bar in figure.select_traces({"type": "bar"})} == {
        "compute": [300, 0, 0],
        "communication, waits included": [0, 200, 0],
        "memory copies": [0, 0, 95],
    }
