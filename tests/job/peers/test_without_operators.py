"""Traces that hold the runtime's calls and the kernels, but no operators."""

import json
from dataclasses import replace

import pytest

import tracekit
from tests.support.handmade import ALL_REDUCE, Handmade, load
from tests.support.simulator import DDP, Job, Recording, SlowHost, simulate

SEND_RECV = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"


def test_a_collectives_wait_for_its_input_is_not_taken_for_a_wait_for_the_collective(tmp_path):
    job = Job(DDP(3), faults=[SlowHost(200, "backward", ranks=[2])], recording=Recording(gzip=False))
    truth = simulate(job, tmp_path)
    for file in truth.files:
        trace = json.loads(file.read_text())
        trace["traceEvents"] = [
            event
            for event in trace["traceEvents"]
            if event.get("cat") not in ("cpu_op", "user_annotation") or "ProfilerStep" in event["name"]
        ]
        file.write_text(json.dumps(trace))
    gain = truth.mean_step_us - simulate(replace(job, faults=[])).mean_step_us
    saving = tracekit.load(tmp_path, cache=False, jobs=1).whatif(fix_rank=2)["saving_us"][0]
    assert saving == pytest.approx(gain, rel=0.01)


def test_a_wait_before_a_prefetch_stays_the_programs(tmp_path):
    """The main stream waits for one collective, the next is launched, and then the consumer of the first."""
    trace = Handmade(0, 2).steps(0, 10_000).kernel(0, 10, 2000)
    trace.call("cudaStreamWaitEvent", 10, 12).all_reduce(15, 2000, 2500).kernel(30, 2000, 4000)
    trace.call("cudaStreamWaitEvent", 40, 42).call("cudaStreamWaitEvent", 45, 47).all_reduce(50, 4000, 4100)
    trace.kernel(60, 4000, 9990).call("cudaDeviceSynchronize", 70, 9995)
    slowed = load(tmp_path, trace).whatif(comm_speedup=1 / 8)["predicted_step_us"][0]
    assert slowed == pytest.approx(2000 + 8 * 500 + 6000, abs=10)


def test_a_host_that_stands_still_for_long_until_a_kernel_ends_was_blocked(tmp_path):
    run = load(tmp_path, Handmade().steps(0, 90_000).kernel(0, 5, 80_005).kernel(80_020, 80_025, 90_000))
    assert run.syncs()[["call", "blocked_us"]].to_numpy().tolist() == [["(unrecorded)", 80_000]]
    assert run.whatif(compute_speedup=2)["saving_us"][0] >= 40_000


def test_a_host_that_is_just_slower_than_its_kernels_was_not(tmp_path):
    trace = Handmade().steps(0, 50_000)
    for at in range(0, 50_000, 5000):
        trace.kernel(at, at + 10, at + 4910)
    assert load(tmp_path, trace).whatif(compute_speedup=2)["saving_us"][0] == 0


def exchanging(rank, compute_us, more_collectives):
    trace = Handmade(rank, 4).steps(0, 10_000, 20_000, 30_000)
    pair = (rank // 2 * 2, rank // 2 * 2 + 1)
    for at in (0, 10_000, 20_000):
        for extra in range(more_collectives):
            trace.all_reduce(at + 10 * extra, at + 10 * extra + 5, at + 10 * extra + 10, pair, str(pair))
        trace.kernel(at + 40, at + 50, at + compute_us)
        trace.kernel(at + 60, at + compute_us, at + 10_000, SEND_RECV, stream=24)
        trace.call("cudaDeviceSynchronize", at + 70, at + 10_000)
    return trace


@pytest.mark.parametrize("alike", [True, False])
def test_ranks_that_may_be_other_stages_are_no_stragglers(tmp_path, alike):
    """Ranks 2 and 3 compute for longer. That is a fault only if they run the others' program."""
    early = [exchanging(rank, 4000, 1) for rank in (0, 1)]
    late = [exchanging(rank, 9000, 1 if alike else 2) for rank in (2, 3)]
    run = load(tmp_path, *early, *late)
    stragglers = run.findings().query("kind == 'straggler'")["ranks"]
    assert [set(ranks) for ranks in stragglers] == [{2, 3}] * alike
    assert ("possible_pipeline" in set(run.warnings()["code"])) != alike
    assert run.whatif(comm_speedup=2)["bound"][0] != alike


def test_lost_kernels_or_one_odd_step_make_no_other_program(tmp_path):
    ranks = [exchanging(rank, 4000, 1) for rank in range(4)]
    ranks[0].all_reduce(10_030, 10_035, 10_040, (0, 1), "log")
    ranks[3].events = [event for event in ranks[3].events if event["name"] != ALL_REDUCE]
    assert "possible_pipeline" not in set(load(tmp_path, *ranks).warnings()["code"])
