import pytest

import tracekit
from tests.support.collected import SCHEDULES
from tests.support.handmade import Handmade, load
from tests.support.simulated import run_of
from tests.support.simulator import Job, Model, Pipeline, Recording, SlowStage

MODEL = Model(layers=1, forward_ms=10, backward_ms=20, optimizer_ms=0.01)


@pytest.mark.parametrize("schedule", ["GPipe", "1F1B"])
@pytest.mark.parametrize("annotated", [True, False])
def test_the_bubble_of_equal_stages_is_the_theoretical_one(tmp_path, schedule, annotated):
    layout = Pipeline(4, 8, schedule, annotated=annotated, p2p_ms=0.02)
    recording = Recording(collective_args="seq" if annotated else "none")
    run, _ = run_of(Job(layout, MODEL, steps=2, recording=recording), tmp_path)
    stages = run.pipeline()
    assert stages["ranks"].tolist() == [[0], [1], [2], [3]]
    assert set(zip(stages["schedule"], stages["microbatches"], strict=True)) == {(schedule, 8)}
    assert stages["theoretical_share"].tolist() == pytest.approx([3 / 11] * 4)
    assert stages["bubble_share"].tolist() == pytest.approx([3 / 11] * 4, abs=0.015)
    assert len(run.microbatches()) == 2 * 4 * 8 * 2


def test_imbalance(tmp_path):
    run, _ = run_of(Job(Pipeline(2, 8), MODEL, [SlowStage(1, 2)], steps=2), tmp_path)
    assert run.pipeline()["imbalance"].tolist() == pytest.approx([-1 / 3, 1 / 3], abs=0.01)


@pytest.mark.parametrize(
    ("schedule", "theory"), list(zip(SCHEDULES, [1 / 5, 1 / 5, 1 / 9, 1 / 9, 1 / 25], strict=True))
)
def test_real_schedules(pipeline_runs, schedule, theory):
    run = tracekit.load(pipeline_runs[schedule])
    stages = run.pipeline()
    assert stages[["stage", "schedule", "microbatches"]].to_numpy().tolist() == [
        [0, schedule, 4],
        [1, schedule, 4],
    ]
    assert stages["theoretical_share"].tolist() == pytest.approx([theory] * 2)
    assert stages["bubble_us"].max() > 0  # a stage that is always late has none
    assert run.blame().empty
    assert run.collectives().query("kind in ('send', 'recv')")["instance"].notna().all()


def test_a_real_mesh(mesh_run):
    run = tracekit.load(mesh_run)
    assert run.layout == "FSDP (2) + TP (2) + PP (2)"
    assert run.pipeline()["ranks"].tolist() == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert sorted(run.groups().query("dimension == 'tp'")["members"]) == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert run.collectives()["instance"].notna().mean() > 0.95


def test_a_loss_sent_to_one_rank_is_no_pipeline(tmp_path):
    trace = Handmade(1, 2).steps(0, 100).kernel(0, 5, 50).op("c10d::send", 10, 20)
    run = load(tmp_path, trace.kernel(12, 50, 100, "ncclDevKernel_SendRecv", stream=20))
    assert run.collectives()["kind"].tolist() == ["send"]
    assert run.pipeline().empty
