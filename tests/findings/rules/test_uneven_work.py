"""Times are milliseconds."""

from dataclasses import replace

import pytest

from tests.support.data_parallel import Op, data_parallel
from tests.support.handmade import Handmade, load
from tests.support.simulated import run_of
from tests.support.simulator import DDP, Job, Model, Pipeline, SlowGpu


def batch(ms, rows):
    return [Op("demo::layer", ms / 3, rows), Op("demo::layer_backward", 2 * ms / 3, rows, backward=True)]


SHORT, LONG = batch(30, rows=10), batch(270, rows=90)


def kinds(run):
    return run.findings()["kind"].tolist()


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
@pytest.mark.parametrize(
    "steps",
    [[[SHORT, LONG]] * 3, [[SHORT, LONG], [LONG, SHORT]] * 2, [[SHORT, SHORT * 9]] * 3],
    ids=["one rank's batches", "the long batch moves", "more microbatches"],
)
def test_the_saving_moves_work_and_deletes_none(tmp_path, steps, backend):
    run = data_parallel(tmp_path, steps, backend)
    assert kinds(run) == ["uneven_work"]
    assert run.findings()["saving_us"][0] == pytest.approx(1000 * (270 - (30 + 270) / 2), rel=0.01)


def test_without_shapes_it_shows_in_the_slow_rank_moving_about(tmp_path):
    short, long = batch(30, rows=0), batch(60, rows=0)
    moving = [[long if rank == step else short for rank in range(3)] for step in range(3)]
    run = data_parallel(tmp_path, moving, "nccl")
    assert kinds(run) == ["uneven_work"]
    assert run.findings()["saving_us"][0] == pytest.approx(20_000, rel=0.01)
    assert kinds(data_parallel(tmp_path, [[short, long, short]] * 3, "nccl")) == ["straggler"]


def test_equal_shapes_rule_it_out(tmp_path):
    quick, slow = batch(30, rows=10), batch(60, rows=10)
    assert kinds(data_parallel(tmp_path, [[quick, slow], [slow, quick]] * 2, "nccl")) == ["straggler"]


def test_a_slow_device_is_not_excused_by_a_slightly_larger_batch(tmp_path):
    run = data_parallel(tmp_path, [[batch(100, rows=100), batch(204, rows=102)]] * 3, "nccl")
    assert (kinds(run), run.findings()["ranks"][0]) == (["straggler"], [1])


def test_uneven_microbatches_in_a_pipeline_without_peers(tmp_path):
    even = Job(Pipeline(2, 16), Model(layers=1, forward_ms=4, backward_ms=8, kernels=1), steps=2, jitter=0.03)
    assert "uneven_work" in kinds(run_of(replace(even, unevenness=0.4), tmp_path / "uneven")[0])
    assert "uneven_work" not in kinds(run_of(even, tmp_path / "even")[0])


def test_a_slow_gpu_among_slightly_uneven_ranks_is_a_straggler(tmp_path):
    job = Job(DDP(4, 1), Model(layers=1, kernels=1), [SlowGpu(1.6, ranks=[2])], unevenness=0.05)
    top = run_of(job, tmp_path)[0].findings().iloc[0]
    assert (top["kind"], top["ranks"][0]) == ("straggler", 2)


def test_traces_without_operators(tmp_path):
    traces = [Handmade(rank, 2).steps(0, 1000, 2000) for rank in (0, 1)]
    for step, at in enumerate((0, 1000)):
        for rank, trace in enumerate(traces):
            done = at + (900 if rank == step else 300)
            trace.kernel(at, at + 5, done).all_reduce(at + 10, done, at + 990)
            trace.call("cudaDeviceSynchronize", at + 20, at + 995)
    top = load(tmp_path, *traces).findings().iloc[0]
    assert (top["kind"], top["saving_us"]) == ("uneven_work", pytest.approx(300, rel=0.02))
