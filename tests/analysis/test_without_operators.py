"""Traces that hold the runtime's calls and the kernels, but no operators."""

import json
from dataclasses import replace

import pytest

import tracekit
from tests.support.handmade import Handmade, load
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


def test_a_host_that_stands_still_until_a_kernel_ends_was_blocked(tmp_path):
    run = load(tmp_path, Handmade().steps(0, 9000).kernel(0, 5, 8005).kernel(8020, 8025, 9000))
    assert run.syncs()[["call", "blocked_us"]].to_numpy().tolist()[0] == ["(unrecorded)", 8000]
    assert run.whatif(compute_speedup=2)["saving_us"][0] >= 4000


def exchanging(rank, compute_us, more_collectives):
    trace = Handmade(rank, 4).steps(0, 10_000, 20_000, 30_000)
    pair = (rank // 2 * 2, rank // 2 * 2 + 1)
    for at in (0, 10_000, 20_000):
        for extra in range(more_collectives):
            trace.all_reduce(at + 10 * extra, at + 10 * extra + 5, at + 10 * extra + 10, pair, str(pair))
        trace.kernel(at + 40, at + 50, at + compute_us)
        trace.kernel(at + 60, at + compute_us, at + 10_000, SEND_RECV, stream=24)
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
