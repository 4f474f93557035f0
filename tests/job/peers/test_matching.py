"""Matching, clocks and blame."""

import pandas as pd
import pytest

from tests.support.handmade import ALL_REDUCE, Handmade, load
from tests.support.simulated import run_of
from tests.support.simulator import DDP, FSDP, HSDP, Job, Model, Pipeline, Recording, SlowGpu, SlowHost

SMALL = Model(layers=3, forward_ms=4, backward_ms=8)
MESH = Pipeline(2, 4, dp=2, tp=2, annotated=False)


@pytest.mark.parametrize("arguments", ["seq", "group", "none"])
@pytest.mark.parametrize("layout", [DDP(4), HSDP(4), MESH], ids=repr)
@pytest.mark.parametrize("shift", [{0: 700.0}, {3: -40_000.0, 2: 3.6e9}], ids=str)
def test_waits_are_right_whatever_the_clocks(tmp_path, arguments, layout, shift):
    recording = Recording(collective_args=arguments, clock_offset_us=shift, gpus_per_host=1)
    run, truth = run_of(
        Job(layout, SMALL, [SlowGpu(1.5, ranks=[1])], jitter=0.03, recording=recording), tmp_path
    )
    true = [sum(step.wait_us for step in rank) for rank in truth.steps]
    assert run.collectives().groupby("rank")["wait_us"].sum().tolist() == pytest.approx(
        true, rel=0.03, abs=500
    )
    assert run.blame()["rank"][0] == 1
    assert run.findings().query("kind == 'straggler'")["ranks"].tolist() == [[1]]


def test_offset_and_drift_are_recovered(tmp_path):
    recording = Recording(clock_offset_us={1: 2500.0}, clock_drift_ppm={2: 80.0})
    run, truth = run_of(
        Job(FSDP(3), faults=[SlowHost(30, ranks=[0])], steps=6, recording=recording), tmp_path
    )
    clocks = run.clocks()
    assert clocks["offset_us"][1] == pytest.approx(2500, abs=10)
    assert clocks["drift_ppm"].tolist() == pytest.approx([0, 0, 80], abs=8)
    true = [sum(step.wait_us for step in rank) for rank in truth.steps]
    assert run.collectives().groupby("rank")["wait_us"].sum().tolist() == pytest.approx(true, abs=300)


def test_groups_are_inferred_from_timing(tmp_path):
    job = Job(MESH, SMALL, jitter=0.05, recording=Recording(collective_args="none"))
    members = run_of(job, tmp_path)[0].groups()["members"].tolist()
    for pair in ([0, 1], [2, 3], [4, 5], [6, 7]):
        assert pair in members


def test_blame_passes_through_a_rank_that_was_itself_waiting(tmp_path):
    """Rank 1 is slow. Rank 0 waits for it in one group, and so keeps rank 2 waiting in another."""
    ranks = [Handmade(rank, 4).steps(0, 10_200) for rank in range(4)]
    for rank, trace in enumerate(ranks):
        done, pair = 10_000 if rank == 1 else 2000, (rank // 2 * 2, rank // 2 * 2 + 1)
        joined = 10_100 if rank < 2 else 2100
        trace.kernel(0, 5, done).all_reduce(10, done, joined, pair, f"tp{pair}")
        trace.all_reduce(20, joined, 10_200, (rank % 2, rank % 2 + 2), f"dp{rank % 2}", stream=24)
    run = load(tmp_path, *ranks)
    direct = run.wait_matrix().set_index("rank")["waited_for"].to_dict()
    assert direct == {0: 1, 2: 0, 3: 1}
    assert run.blame().iloc[:, :4].to_numpy().tolist() == [[1, 3 * 8000, 3, 8000]]


def test_with_the_culprit_missing_nobody_is_blamed(tmp_path):
    job = Job(DDP(4), faults=[SlowHost(60, ranks=[3])], recording=Recording(ranks=[0, 1, 2]))
    run, _ = run_of(job, tmp_path)
    assert "missing_ranks" in set(run.warnings()["code"])
    assert not {"straggler", "slow_link"} & set(run.findings()["kind"])
    assert run.communication()["bus_gb_per_s"].isna().all()
    assert run.whatif(comm_speedup=2)["bound"][0]


def test_hiding_ranks_changes_no_figure_of_the_others(tmp_path):
    run, _ = run_of(Job(DDP(3), faults=[SlowHost(60, ranks=[2])]), tmp_path)
    pd.testing.assert_frame_equal(run.select(ranks=[0]).ledger(), run.ledger().head(1))


def test_in_sibling_groups_that_pass_for_one_a_rank_waits_for_its_own_peer(tmp_path):
    """Ranks r and r + 2 close the step together, unnamed. Ranks 0 and 1 arrive 3 us apart, 5 ms late."""
    ranks = [Handmade(rank, 4).steps(0, 6200) for rank in range(4)]
    for rank, trace in enumerate(ranks):
        trace.all_reduce(0, 10, 100, (rank % 2, rank % 2 + 2), f"pair{rank % 2}")
        arrives = (6003, 6000, 1000, 1000)[rank]
        trace.kernel(10, 100, arrives).kernel(20, arrives, 6100, ALL_REDUCE, stream=24)
    run = load(tmp_path, *ranks)
    assert [0, 1, 2, 3] in run.groups()["members"].tolist()
    assert run.wait_matrix().set_index("rank")["waited_for"].to_dict() == {1: 0, 2: 0, 3: 1}
