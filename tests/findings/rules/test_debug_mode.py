import pytest

from tests.support.handmade import AUTOGRAD, Handmade, load


def kinds(run):
    return run.findings()["kind"].tolist()


def launches(folder, blocking):
    """Ten kernels of 600 us, and 400 us of dispatch before each."""
    trace = Handmade().steps(0, 10_000)
    for start in range(0, 10_000, 1000):
        trace.op(f"aten::op{start}", start, start + 1000 if blocking else start + 400)
        trace.kernel(start + 395, start + 400, start + 1000)
        if blocking:
            next(event for event in reversed(trace.events) if event["cat"] == "cuda_runtime")["dur"] = 605
    return load(folder, trace)


def test_launches_that_wait_for_their_kernels(tmp_path):
    (finding,) = launches(tmp_path, blocking=True).findings().to_dict("records")
    assert finding["kind"] == "debug_mode" and "CUDA_LAUNCH_BLOCKING" in finding["advice"]
    assert finding["saving_us"] == pytest.approx(4000)  # all the dispatch could hide under the kernels


def test_a_slow_host_alone_is_no_debug_mode(tmp_path):
    assert kinds(launches(tmp_path, blocking=False)) == ["host_bound"]


@pytest.mark.parametrize(("reduction", "expected"), [("_is_any_true", "debug_mode"), ("any", "host_sync")])
def test_anomaly_detection_is_told_from_a_users_own_check(tmp_path, reduction, expected):
    trace = Handmade().steps(0, 10_000)
    for number, start in enumerate(range(0, 10_000, 1000)):
        trace.backward("MmBackward0", start, start + 1000, number)
        trace.op(f"aten::op{number}", start, start + 300, AUTOGRAD)
        trace.kernel(start + 295, start + 300, start + 1000, tid=AUTOGRAD)
        trace.op("aten::isnan", start + 310, start + 320, AUTOGRAD)
        trace.op(f"aten::{reduction}", start + 320, start + 330, AUTOGRAD)
        trace.op("aten::item", start + 330, start + 1000, AUTOGRAD)
        trace.call("cudaStreamSynchronize", start + 340, start + 1000, AUTOGRAD)
    run = load(tmp_path, trace)
    assert kinds(run)[0] == expected
    assert ("host_sync" in kinds(run)) is (expected == "host_sync")


def test_checks_before_each_collective(tmp_path):
    trace = Handmade(backend="gloo").steps(0, 10_000).op("aten::mm", 0, 6000)
    for start in (6000, 8000):
        trace.op("c10d::allreduce_", start, start + 2000).op("aten::equal", start + 1900, start + 1950)
    top = load(tmp_path, trace).findings().iloc[0]
    assert (top["kind"], top["saving_us"]) == ("debug_mode", 4000)
    assert "TORCH_DISTRIBUTED_DEBUG" in top["advice"] and "each of 2 collectives" in top["evidence"]


@pytest.mark.parametrize(("noted", "expected"), [(["find_unused_parameters"], ["debug_mode"]), ([], [])])
def test_the_search_for_unused_parameters_counts_only_where_it_finds_none(tmp_path, noted, expected):
    trace = Handmade(backend="gloo", tracekit={"debug_modes": noted}).steps(0, 10_000).op("aten::mm", 0, 9000)
    run = load(tmp_path, trace.op("torch.distributed.ddp.reducer::search_unused_parameters", 9000, 10_000))
    assert kinds(run) == expected
    assert run.findings()["saving_us"].tolist() == [1000] * len(expected)
