import pytest

from tests.support.handmade import Handmade, load
from tests.support.sampled import at, places, sampled

STEP = 10_000


def top(folder, trace):
    return load(folder, trace).findings().iloc[0]


def many_small_operators(idle_us, count, names=tuple("abcdefghij"), **top):
    """The GPU idles while the host runs `count` operators, and is busy for the rest of the step."""
    trace = Handmade(**top).steps(0, STEP)
    each = idle_us / count
    for index in range(count):
        trace.op(f"aten::{names[index % len(names)]}", index * each + 0.1, (index + 1) * each)
    return trace.kernel(idle_us - 5, idle_us, STEP)


def measured_at(trace, span_ns):
    """Ten calls after the step, as `collect` makes them."""
    trace.span("tracekit::profiler_cost", STEP + 10, STEP + 100)
    for index in range(10):
        trace.op("aten::relu", STEP + 20 + 5 * index, STEP + 22 + 5 * index)
    trace.top["tracekit"] = {"profiler_cost": {"added_ns": 10 * span_ns}}
    return trace


def test_the_saving_is_a_ceiling_net_of_the_estimated_cost(tmp_path):
    finding = top(tmp_path, many_small_operators(5000, 1000))
    assert (finding["kind"], finding["saving_basis"]) == ("host_bound", "bound")
    assert finding["saving_us"] == pytest.approx(5000 - 1000 * 0.8, abs=2)
    assert "4.20 ms per step" in finding["title"] and "estimated at 800 us" in finding["evidence"]


def test_a_measured_cost_replaces_the_estimate(tmp_path):
    finding = top(tmp_path, measured_at(many_small_operators(5000, 1000), span_ns=2000))
    assert finding["saving_us"] == pytest.approx(5000 - 1000 * 2, abs=3)
    assert "measured at 2.00 ms" in finding["evidence"]


def test_no_finding_where_the_profiler_could_explain_it_all(tmp_path):
    assert load(tmp_path, measured_at(many_small_operators(5000, 1000), span_ns=4000)).findings().empty


def test_a_stall_is_found_however_much_the_profiler_costs_elsewhere(tmp_path):
    trace = Handmade().steps(0, STEP).span("log", 0, 1000).kernel(1000, 1005, STEP)
    for start in range(2000, 8000, 2):  # 2.4 ms of the profiler's, all hidden by the kernel
        trace.op("aten::view", start, start + 1)
    finding = top(tmp_path, trace)
    assert "in `log`" in finding["title"]
    assert finding["saving_us"] == pytest.approx(1000, abs=10)


def test_the_title_names_an_operator_that_holds_much_of_the_time(tmp_path):
    trace = Handmade().steps(0, STEP).kernel(5995, 6000, STEP)
    for start in range(0, 6000, 1000):
        trace.op("aten::unbind", start, start + 800).op("aten::add", start + 800, start + 1000)
    finding = top(tmp_path, trace)
    assert "4.79 ms per step (48%) in `aten::unbind`" in finding["title"]  # 6 x 800 us, less the profiler's
    assert "6 times per step" in finding["evidence"] and "torch.compile" not in finding["advice"]


def test_the_title_names_the_kernel_whose_launch_is_slow(tmp_path):
    trace = Handmade().steps(0, STEP).op("Torch-Compiled Region: 0/0", 0, STEP)
    for start in range(0, STEP, 2500):
        trace.kernel(start + 1995, start + 2000, start + 2200, "custom_kernel")
        trace.kernel(start + 2205, start + 2210, start + 2500, "triton_poi_0")
    finding = top(tmp_path, trace)
    assert "just before the launch of `custom_kernel`" in finding["title"]
    assert "2.00 ms before that kernel, 4 times per step" in finding["evidence"]


@pytest.mark.parametrize(("names", "is_loop"), [("abcd", True), ("abcdefghijklmnop", False)])
def test_a_line_that_repeats_a_few_operators_is_a_loop_and_a_models_call_is_not(tmp_path, names, is_loop):
    samples = sampled((1, at(12)), (4990, at(12)))
    finding = top(tmp_path, many_small_operators(5000, 400, names, tracekit={"samples": samples}))
    assert finding["sites"][0]["line"] == 12
    assert ("train.py:12" in finding["title"]) is is_loop
    assert ("Replace the loop" in finding["advice"]) is is_loop


def test_a_sync_and_a_loader_get_their_lines(tmp_path):
    trace = Handmade().steps(0, STEP).frame("train.py(5): train", 0, STEP)
    trace.span("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 2000)
    trace.frame("data.py(9): __getitem__", 0, 2000).frame("PIL/Image.py(1): open", 100, 1900)
    trace.kernel(2000, 2005, 6000).frame("train.py(30): log", 2050, 6000).call(
        "cudaStreamSynchronize", 2100, 6000
    )
    for start in range(6000, 7000, 100):
        trace.op(f"aten::op{start}", start, start + 100)
    run = load(tmp_path, trace.kernel(6995, 7000, STEP))
    findings = run.findings().set_index("kind")
    assert places(findings.loc["data_loading"]) == [(9, 2000)]
    assert places(findings.loc["host_sync"]) == [(30, 1000)]
    assert run.syncs()["site"].tolist() == ["train.py(30): log"]


@pytest.mark.parametrize(("each_us", "kind"), [(10, "host_bound"), (1000, "hotspot")])
def test_on_the_cpu_the_time_of_tiny_operators_is_overhead(tmp_path, each_us, kind):
    """A line spends 4 ms in one operator, before a matrix product of 6 ms."""
    trace = Handmade(backend="gloo", tracekit={"samples": sampled((1, at(7)), (3999, at(7)), (5000, at(9)))})
    for start in range(0, 4000, each_us):
        trace.op("aten::mul_", start, start + each_us)
    findings = load(tmp_path, trace.op("aten::mm", 4000, STEP).steps(0, STEP)).findings()
    assert findings["kind"].tolist() == [kind]
    assert findings["saving_us"][0] == pytest.approx(4000, rel=0.01)
    assert "train.py:7" in findings["title"][0]


def test_one_ordinary_call_is_not_taken_for_a_loop(tmp_path):
    trace = Handmade().steps(0, 500).op("aten::to", 0, 90).kernel(85, 90, 500)
    assert "loop" not in top(tmp_path, trace)["advice"]


def test_graphs_also_save_the_gaps_between_kernels(tmp_path):
    """Each of 100 operators takes 60 us to launch a kernel that starts 20 us later, and runs for 20."""
    trace = Handmade().steps(0, STEP)
    for start in range(0, STEP, 100):
        trace.op(f"aten::op{start % 1700}", start, start + 100).kernel(start + 55, start + 80, start + 100)
    finding = top(tmp_path, trace)
    assert finding["kind"] == "host_bound" and "CUDA graphs" in finding["advice"]
    assert finding["saving_us"] == pytest.approx(STEP - 100 * 20 - 100 * 0.8, rel=0.01)
