import pytest

import tracekit
from tests.support.handmade import Handmade, late_rank, load
from tests.support.simulator import DDP, Job, Recording, SlowGpu, simulate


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
