"""Gates on the amount of work, in handmade steps whose counts can be checked by eye."""

import json

import pytest

import tracekit
from tests.support.command import cli
from tests.support.handmade import Handmade
from tests.support.training import GEMM, SQUARE
from tracekit.diff.gate_text import parse_gate
from tracekit.diff.gates import judge
from tracekit.report.diff import diff_text


def job(folder, products=1, elements=2**18, syncs=1, kernel_us=100, steps=2, inputs=SQUARE):
    folder.mkdir()
    trace = Handmade(world_size=2)
    for step in range(steps):
        trace.step(step + 1)
        for index in range(products):
            start = 100 + index * kernel_us
            trace.op("aten::mm", 20 * index, 20 * index + 10, **inputs)
            trace.kernel(20 * index + 2, start, start + kernel_us, GEMM)
        trace.all_reduce(60, 700, 800, elements=elements).call("cudaStreamSynchronize", 70, 805)
        if syncs > 1:
            trace.kernel(810, 830, 900, "relu_kernel").call("cudaStreamSynchronize", 820, 905)
        trace.kernel(950, 960, 970, "relu_kernel")
    trace.write(folder)
    return folder


def test_more_work_fails_its_gate(tmp_path):
    after = job(tmp_path / "after", products=2, elements=2**20, syncs=2)
    comparison = tracekit.compare(job(tmp_path / "before"), after)
    assert comparison.table("counts")[["name", "before", "after"]].to_numpy().tolist() == [
        ["flops", 2e9, 4e9],
        ["collective_bytes", 2**20, 2**22],
        ["launches", 3, 5],
        ["syncs", 1, 2],
    ]
    limits = {
        "flops": ("99%", "2GFLOP"),
        "collective_bytes": ("2.9MiB", "3MiB"),
        "launches": "12",
        "syncs": "01",
    }
    for name, (too_low, enough) in limits.items():
        assert judge(parse_gate(f"{name}>{too_low}"), comparison, allow_noise=True).failed
        assert not judge(parse_gate(f"{name}>{enough}"), comparison).failed
    assert "flops went from 2.00 GFLOP to 4.00 GFLOP" in diff_text(comparison, [], 300)


def test_a_slower_machine_and_more_steps_change_no_count(tmp_path):
    gates = [
        word
        for name in ("flops", "collective_bytes", "launches", "syncs")
        for word in ("--fail-if", f"{name}>0")
    ]
    after = job(tmp_path / "after", kernel_us=500, steps=7)
    result = cli("diff", job(tmp_path / "before"), after, *gates, "--fail-if", "compute>5%", "--json")
    judged = [(gate["failed"], gate["change"]) for gate in json.loads(result.out)["gates"]]
    assert result.status == 1 and judged == [(False, 0)] * 4 + [(True, 400)]


@pytest.mark.parametrize(
    ("gate", "message"),
    [("flops>1%", "which needs shapes"), ("launches>5ms", "cannot read"), ("step>5MiB", "cannot read")],
)
def test_a_count_that_is_unknown_or_in_the_wrong_unit_never_passes(tmp_path, gate, message):
    comparison = tracekit.compare(job(tmp_path / "before"), job(tmp_path / "after", inputs={}))
    with pytest.raises(tracekit.TracekitError, match=message):
        judge(parse_gate(gate), comparison)


@pytest.mark.parametrize(
    ("idle_us", "kernel_us", "delay_us", "blamed"),
    [(500, 0, 450, True), (500, 0, 0, False), (0, 500, 450, False)],
)
def test_contention_is_named_only_where_it_explains_the_change(
    tmp_path, idle_us, kernel_us, delay_us, blamed
):
    def write(name, idle_us, kernel_us, delay_us):
        cpu = {"steps": [[step, 300, delay_us, 300] for step in (1, 2)], "torch_threads": 1, "cores": 8}
        length = 1000 + idle_us + kernel_us
        trace = Handmade(tracekit={"cpu": cpu}).steps(0, length, 2 * length)
        for start in (idle_us, length + idle_us):
            trace.op("aten::mm", start, start + 10).kernel(start + 2, start + 20, start + 900 + kernel_us)
            trace.call("cudaStreamSynchronize", start + 15, start + 905 + kernel_us)
        (tmp_path / name).mkdir()
        return trace.write(tmp_path / name)

    verdict = tracekit.compare(write("before", 0, 0, 0), write("after", idle_us, kernel_us, delay_us)).verdict
    assert ("contention explains most" in verdict and "0 us to 450 us" in verdict) == blamed
    assert ("work is unchanged" in verdict) == blamed


def test_contention_is_not_blamed_for_a_change_within_noise(tmp_path):
    def write(name, delay_us, *edges):
        cpu = {"steps": [[step, 300, delay_us, 300] for step in (1, 2)], "torch_threads": 1, "cores": 8}
        trace = Handmade(tracekit={"cpu": cpu}).steps(0, *edges)
        for start in (0, edges[0]):
            trace.kernel(start + 2, start + 20, start + 900)
        (tmp_path / name).mkdir()
        return trace.write(tmp_path / name)

    verdict = tracekit.compare(write("before", 0, 1000, 2080), write("after", 50, 1050, 2180)).verdict
    assert "within step-to-step noise" in verdict and "contention" not in verdict
