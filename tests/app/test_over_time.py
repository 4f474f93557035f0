"""The tables behind the timeline, the queue depth and the flame graph."""

import pytest

import tracekit
from tests.support.handmade import Handmade, late_rank, load
from tests.support.simulator import DDP, Job, Pipeline, Recording, SlowGpu, simulate
from tracekit.analysis.rank_groupings import groupings


def spans(rows, rank, state):
    own = rows[(rows["rank"] == rank) & (rows["state"] == state)]
    return list(zip(own["start_us"], own["end_us"], strict=True))


@pytest.mark.parametrize("skew", [0, 70_000])
def test_wait_is_drawn_apart_from_transfer_on_one_clock(tmp_path, skew):
    rows = tracekit.load(late_rank(tmp_path, skew=skew)).timeline()
    assert spans(rows, 0, "compute") == [(100, 400), (1100, 1400)]
    assert spans(rows, 0, "comm_wait") == [(400, 700), (1400, 1700)]
    assert spans(rows, 1, "comm_wait") == []
    assert spans(rows, 0, "comm_transfer") == spans(rows, 1, "comm_transfer") == [(700, 900), (1700, 1900)]
    assert spans(rows, 0, "host_hidden")[-1][1] == 1310  # blocked from the sync on


def test_a_range_cuts_pieces_at_its_edges(tmp_path):
    run = tracekit.load(late_rank(tmp_path), ranks=[0])
    rows = run.timeline(start_us=350, end_us=450)
    assert rows[["state", "name", "start_us", "end_us"]].to_numpy().tolist() == [
        ["comm_wait", "all_reduce", 400, 450],
        ["compute", "gemm", 350, 400],
    ]
    with pytest.raises(tracekit.TracekitError, match="end after the start"):
        run.timeline(start_us=450, end_us=350)


def test_short_pieces_are_packed_without_looking_busier(tmp_path):
    trace = Handmade().steps(0, 20_000)
    for at in range(0, 20_000, 20):
        trace.kernel(at, at + 10, at + 15)
    run = load(tmp_path, trace)
    coarse = run.timeline(bins=10).query("state == 'compute'")
    assert coarse["pieces"].tolist() == [100] * 10
    assert (coarse["end_us"] - coarse["start_us"]).tolist() == [500] * 10
    assert spans(run.timeline(start_us=0, end_us=40, bins=10), 0, "compute") == [(10, 15), (30, 35)]


def test_lanes_add_up_to_what_the_simulated_job_did(tmp_path):
    job = Job(DDP(3), faults=[SlowGpu(1.3, ranks=[1])], recording=Recording(clock_offset_us={2: 9000}))
    truth = simulate(job, tmp_path)
    times = tracekit.load(tmp_path).timeline(bins=7).groupby(["state", "rank"])["time_us"].sum()
    for rank, steps in enumerate(truth.steps):
        for state, field in (
            ("compute", "compute_us"),
            ("comm_wait", "wait_us"),
            ("comm_transfer", "transfer_us"),
        ):
            expected = sum(getattr(step, field) for step in steps)
            assert times[state].get(rank, 0) == pytest.approx(expected, abs=200)


def test_queue_depth_is_a_mean_over_time(tmp_path):
    trace = Handmade().steps(0, 400).kernel(0, 50, 100).kernel(50, 100, 300)
    rows = load(tmp_path, trace).queue_depth(bins=2)
    assert rows["mean_depth"].tolist() == [(50 + 2 * 50 + 100) / 200, 100 / 200]
    assert rows["max_depth"].tolist() == [2, 1]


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


def test_ranks_group_by_host_stage_and_mesh_dimension(tmp_path):
    simulate(Job(Pipeline(2, 2, dp=2, tp=2), steps=1, recording=Recording(gpus_per_host=2)), tmp_path)
    found = groupings(tracekit.load(tmp_path, jobs=1)._job)
    beside_5 = {way: [rank for rank in labels if labels[rank] == labels[5]] for way, labels in found.items()}
    assert beside_5 == {
        "host": [4, 5],
        "stage": [4, 5, 6, 7],
        "tp group": [4, 5],
        "dp group": [5, 7],
        "pp group": [1, 5],
    }
