import json
from dataclasses import replace

import numpy as np
import pytest

import tracekit
from tests.support.data_parallel import Op, Stall, data_parallel
from tests.support.handmade import Handmade, load
from tests.support.simulated import run_of
from tests.support.simulator import DDP, Job, Model, Recording, SlowGpu, SlowHost, SlowLoader, simulate
from tracekit.text import rank_list

TINY = Model(layers=1, kernels=1)


@pytest.mark.parametrize("node", [range(8), range(24, 32)], ids=["first node", "last node"])
def test_a_rank_is_fixed_against_all_its_peers(tmp_path, node):
    """Rank 16 and a whole node are slow. Once both are fixed, the job is the healthy one."""
    slow = [16, *node]
    job = Job(DDP(32), TINY, [SlowGpu(1.3, ranks=slow)], steps=2)
    run, _ = run_of(job, tmp_path)
    healthy_us = simulate(replace(job, faults=[])).mean_step_us
    assert run.whatif(fix_rank=slow)["predicted_step_us"][0] == pytest.approx(healthy_us, rel=0.005)
    # With the node still slow, fixing rank 16 gains nothing but jitter.
    assert run.whatif(fix_rank=16)["saving_us"][0] < 0.01 * healthy_us
    top = run.findings().iloc[0]
    assert sorted(top["ranks"]) == sorted(slow)
    assert top["saving_us"] == pytest.approx(run.whatif(fix_rank=slow)["saving_us"][0])


def test_most_ranks_can_be_fixed_against_the_one_that_is_left(tmp_path):
    slow = range(1, 8)
    job = Job(DDP(8), TINY, [SlowGpu(1.3, ranks=slow)], steps=2)
    predicted_us = run_of(job, tmp_path)[0].whatif(fix_rank=slow)["predicted_step_us"][0]
    assert predicted_us == pytest.approx(simulate(replace(job, faults=[])).mean_step_us, rel=0.01)


def test_the_tables_and_the_saving_use_one_baseline(tmp_path):
    """Of five ranks, the second quickest is the lower quartile."""
    durations = [500, 100, 800, 200, 300]
    traces = [
        Handmade(rank, 5).steps(0, 50).kernel(0, 10, 10 + us).all_reduce(20, 10 + us, 900, ranks=range(5))
        for rank, us in enumerate(durations)
    ]
    run = load(tmp_path, *traces)
    gemms = run.kernels_by_rank().query("`class` != 'communication'").sort_values("rank")
    assert gemms["peers_mean_us"].tolist() == [200] * 5
    assert gemms["excess_us"].tolist() == [300, 0, 600, 0, 100]
    assert run.blame().set_index("rank")["excess_us"][2] == 600
    assert run.whatif(fix_rank=[0, 2, 4])["saving_us"][0] == pytest.approx(600, abs=1)


def renumbered(files, new_rank, folder):
    folder.mkdir()
    for rank, path in enumerate(files):
        document = json.loads(path.read_text())
        document["distributedInfo"]["rank"] = new_rank[rank]
        (folder / f"rank{new_rank[rank]}.json").write_text(json.dumps(document))
    return tracekit.load(folder, cache=False, jobs=1)


@pytest.mark.parametrize(
    "faults",
    [
        [SlowGpu(1.3, ranks=[0, 1, 2, 7])],
        [SlowHost(30, ranks=[3]), SlowLoader(25, ranks=[11])],
        [SlowHost(40, rotate=True, ranks=[2, 5, 9])],
    ],
    ids=["slow GPUs", "two causes", "rotating"],
)
def test_renumbering_the_ranks_changes_no_answer(tmp_path, faults):
    job = Job(DDP(12), TINY, faults, steps=3, jitter=0.02, recording=Recording(gzip=False))
    files = simulate(job, tmp_path / "recorded").files
    fixed = list(faults[0].ranks)

    def answers(new_rank, name):
        run, old_rank = renumbered(files, new_rank, tmp_path / name), np.argsort(new_rank)
        findings, blame, kernels = run.findings(), run.blame(), run.kernels_by_rank()
        return {
            "findings": [
                (row.kind, row.cause, old_rank[row.ranks].tolist() if row.kind == "straggler" else None)
                for row in findings.itertuples()
            ],
            "blame": sorted(zip(old_rank[blame["rank"]], blame["excess_us"].round(), strict=True)),
            "kernels": sorted(zip(old_rank[kernels["rank"]], kernels["excess_us"].round(), strict=True)),
        }, [*findings["saving_us"], run.whatif(fix_rank=[new_rank[rank] for rank in fixed])["saving_us"][0]]

    original, savings = answers(list(range(12)), "same")
    assert original["findings"][0][0] == "straggler"
    shuffled, shuffled_savings = answers(np.random.default_rng(0).permutation(12).tolist(), "shuffled")
    assert shuffled == original
    # Clocks are aligned to the lowest rank's, which moves the replay by microseconds.
    assert shuffled_savings == pytest.approx(savings, rel=1e-3)


def stragglers(run):
    found = run.findings().query("kind == 'straggler'")
    return [(row.cause, sorted(row.ranks)) for row in found.itertuples()]


@pytest.mark.parametrize(("size", "quick"), [(8, [0]), (8, [5]), (16, [3, 9])])
@pytest.mark.parametrize(
    ("fault", "amount", "cause"), [(SlowGpu, 1.5, "slow_kernel"), (SlowHost, 30, "host_bound")]
)
def test_a_slow_majority_is_blamed_beside_the_quick_few(tmp_path, size, quick, fault, amount, cause):
    slow = [rank for rank in range(size) if rank not in quick]
    job = Job(DDP(size), TINY, [fault(amount, ranks=slow)], steps=3)
    run, truth = run_of(job, tmp_path)
    assert stragglers(run) == [(cause, slow)]
    gain_us = truth.mean_step_us - simulate(replace(job, faults=[])).mean_step_us
    top = run.findings().query("kind == 'straggler'").iloc[0]
    assert top["saving_us"] == pytest.approx(gain_us, rel=0.1)
    assert f"different about {rank_list(quick)}." in top["evidence"]


def test_most_cpu_ranks_stall_at_one_place(tmp_path):
    healthy, stalled = [Op("aten::mm", 20)] * 2, [Op("aten::mm", 20), Stall(30), Op("aten::mm", 20)]
    run = data_parallel(tmp_path, [[stalled, stalled, healthy, stalled]] * 3)
    assert stragglers(run) == [("host_bound", [0, 1, 3])]


USUAL = [Op("aten::mm", 10, rows=64), Op("aten::mm", 10, rows=64), Op("aten::_flash_attention_forward", 20)]


@pytest.mark.parametrize(
    ("first_rank", "blamed"),
    [
        (USUAL[1:], False),
        ([Op("aten::mm", 5, rows=32)] * 2 + USUAL[2:], False),
        ([*USUAL[:2], USUAL[2]._replace(ms=10)], False),
        ([op._replace(ms=0.75 * op.ms) for op in USUAL], True),
    ],
    ids=["fewer layers", "smaller batch", "less attention", "quicker at all of it"],
)
def test_a_rank_that_does_less_makes_no_other_slow(tmp_path, first_rank, blamed):
    run = data_parallel(tmp_path, [[first_rank] + [USUAL] * 7] * 3, backend="nccl")
    assert stragglers(run) == [("slow_kernel", list(range(1, 8)))] * blamed


def test_a_rank_that_is_quick_in_one_step_makes_no_other_slow(tmp_path):
    usual, quick = [Op("aten::mm", 40)], [Op("aten::mm", 25)]
    run = data_parallel(tmp_path, [[usual] * 8, [quick] + [usual] * 7, [usual] * 8], backend="nccl")
    assert stragglers(run) == []


def test_the_quickest_of_an_even_spread_is_not_the_baseline(tmp_path):
    """Ranks 0-3 lead the rest by 8, 6, 4 and 2% of the step."""
    ranks = [[Op("aten::mm", min(46 + rank, 50))] for rank in range(20)]
    assert stragglers(data_parallel(tmp_path, [ranks] * 2, backend="nccl")) == []
