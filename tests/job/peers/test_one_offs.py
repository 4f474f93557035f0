"""Times are milliseconds."""

import re

import pytest

import tracekit
from tests.support.data_parallel import Op, Stall, data_parallel
from tracekit.diff.gate_text import parse_gate
from tracekit.diff.gates import judge
from tracekit.report import json_report, overview

USUAL = [Op("aten::mm", 50), Op("aten::relu", 50)]


def with_stall(stall):
    return [USUAL[0], stall, USUAL[1]]


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
@pytest.mark.parametrize("ranks", [1, 2])
def test_one_slow_step_is_named_and_costs_no_other_step(tmp_path, backend, ranks):
    steps = [[USUAL] * ranks for _ in range(4)]
    steps[2][-1] = with_stall(Stall(200))
    run = data_parallel(tmp_path, steps, backend)
    verdict = overview.verdict(run)
    assert run.findings().empty
    assert verdict.startswith("Step time averages 100 ms.")
    assert (
        "Step 3 took 300 ms, and is left out as a one-off. Waiting for the host took 200 ms longer" in verdict
    )
    assert ("on rank 1," in verdict) == (ranks == 2)
    assert "step 3 left out" in overview.about(run)
    assert overview.ledger_rows(run, 8)["step_us"].tolist() == pytest.approx([100_100] * ranks, rel=0.001)
    assert run.ledger()["step_us"].tolist() == pytest.approx([100_100] * ranks, rel=0.001)
    assert run.steps().query("step == 3")["flags"].tolist() == [["one_off"]] * ranks


def test_whatif_diff_and_the_saved_report_count_the_same_steps(tmp_path):
    steps = [[USUAL, USUAL] for _ in range(4)]
    steps[2][1] = with_stall(Stall(200))
    run = data_parallel(tmp_path, steps, "nccl")
    assert run.whatif(compute_speedup=2)["measured_step_us"][0] == pytest.approx(100_100)
    assert tracekit.compare(run, run).table("step")["after_us"][0] == pytest.approx(100_100)
    saved = json_report.report(run)
    assert [step["counted"] for step in saved["ranks"][0]["steps"]] == [True, True, False, True]
    assert run.select(ranks=[0]).ledger()["step_us"].tolist() == pytest.approx([100_100])


def stalled(tmp_path, stalls_ms, label=""):
    return data_parallel(
        tmp_path, [[with_stall(Stall(ms, label)) if ms else USUAL] for ms in stalls_ms], "nccl"
    )


@pytest.mark.parametrize("stalls_ms", [(0, 0, 900, 900, 900), (900, 900, 900, 0, 0)])
def test_a_job_that_changes_its_pace_is_judged_by_its_slow_steps(tmp_path, stalls_ms):
    run = stalled(tmp_path, stalls_ms)
    assert run.steps()["counted"].tolist() == [ms > 0 for ms in stalls_ms]
    assert re.match(
        r"Steps are of two kinds: steps [\d, ]+ take 100 ms, and steps \S+ take 1.00 s", run.verdict
    )
    assert run.findings()["saving_us"][0] == pytest.approx(900_000, rel=0.01)
    fast = [number for number, ms in enumerate(stalls_ms, 1) if not ms]
    assert run.select(steps=fast).verdict.startswith("Step time averages 100 ms.")


@pytest.mark.parametrize(
    ("stalls_ms", "label"), [((0, 900, 0, 900), ""), ((0, 0, 900, 900), "tracekit::checkpoint")]
)
def test_kinds_that_will_go_on_taking_turns_are_named_and_both_count(tmp_path, stalls_ms, label):
    run = stalled(tmp_path, stalls_ms, label)
    assert run.steps()["counted"].all()
    assert re.match(r"Steps are of two kinds: .* take 100 ms, and .* take 1.00 s.* mean, 550 ms", run.verdict)


def test_a_one_off_neither_hides_nor_inflates_a_straggler(tmp_path):
    steps = [[USUAL, with_stall(Stall(30, "augment"))] for _ in range(4)]
    steps[1][0] = with_stall(Stall(500))
    run = data_parallel(tmp_path, steps, "nccl")
    (finding,) = run.findings().to_dict("records")
    assert (finding["ranks"], finding["saving_us"]) == ([1], pytest.approx(30_000, rel=0.01))
    assert "Step 2 took 600 ms" in overview.verdict(run)


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (with_stall(Stall(200, "tracekit::checkpoint")), "checkpoint"),
        (with_stall(Stall(200, "tracekit::gc generation=2")), "gc_pause"),
        (USUAL * 3, "extra_work"),
        (
            with_stall(Stall(200, "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__")),
            "data_loading",
        ),
    ],
    ids=["checkpoint", "collection", "evaluation", "loader"],
)
@pytest.mark.parametrize("number", [1, 3])
def test_a_slow_step_with_a_recorded_cause_counts(tmp_path, program, cause, number):
    steps = [[USUAL, USUAL] for _ in range(4)]
    steps[number - 1][1] = program
    run = data_parallel(tmp_path, steps, "nccl")
    top = run.findings().iloc[0]
    assert "one-off" not in overview.verdict(run)
    assert (top["cause"], top["saving_us"]) == (cause, pytest.approx(200_000 / 4, rel=0.01))
    assert f"This happened once, in step {number}, and the time is the mean of 4 steps" in top["title"]


def test_a_gate_sees_a_checkpoint_in_the_first_step(tmp_path_factory):
    before = stalled(tmp_path_factory.mktemp("before"), (0, 0, 0, 0))
    after = stalled(tmp_path_factory.mktemp("after"), (500, 0, 0, 0), "tracekit::checkpoint")
    judgement = judge(parse_gate("step>5%"), tracekit.compare(before, after))
    assert (judgement.failed, judgement.change) == (True, pytest.approx(500_000 / 4))


@pytest.mark.parametrize("stalls_ms", [(500, 0, 0, 0), (0, 0, 500, 0)])
def test_a_gate_does_not_pass_for_leaving_a_stall_out(tmp_path_factory, stalls_ms):
    before = stalled(tmp_path_factory.mktemp("before"), (0, 0, 0, 0))
    comparison = tracekit.compare(before, stalled(tmp_path_factory.mktemp("after"), stalls_ms))
    assert f"The later run leaves out step {stalls_ms.index(500) + 1} (600 ms)" in comparison.verdict
    for text in ("step>5%", "host_dispatch>120ms"):  # the stall is 125 ms per step
        with pytest.raises(tracekit.TracekitError, match="cannot be judged"):
            judge(parse_gate(text), comparison)
    assert not any(judge(parse_gate(text), comparison).failed for text in ("step>130ms", "compute>1%"))
    assert not judge(parse_gate("step>5%"), comparison, allow_noise=True).failed


def test_a_first_step_is_not_odd_for_lacking_the_other_steps_checkpoint(tmp_path):
    run = stalled(tmp_path, (0, 500), "tracekit::checkpoint")
    assert run.findings()["saving_us"][0] == pytest.approx(500_000 / 2, rel=0.01)


def test_a_stall_in_the_first_step_is_named(tmp_path):
    verdict = stalled(tmp_path, (500, 0, 0, 0)).verdict
    assert "Step 1 took 600 ms, and is left out as the first recorded" in verdict
    assert "Waiting for the host took 500 ms longer" in verdict


def test_a_chosen_slow_step_is_analysed(tmp_path):
    steps = [[USUAL, USUAL], [USUAL, with_stall(Stall(200))], [USUAL, USUAL]]
    top = data_parallel(tmp_path, steps, "nccl").select(steps=[2]).findings().iloc[0]
    assert (top["ranks"], top["saving_us"]) == ([1], pytest.approx(200_000, rel=0.01))


def test_the_worst_step_of_a_straggler_is_no_one_off(tmp_path):
    steps = [[USUAL, with_stall(Stall(ms))] for ms in (60, 90, 60)]
    run = data_parallel(tmp_path, steps, "nccl")
    assert "one-off" not in overview.verdict(run)
    assert run.findings()["saving_us"][0] == pytest.approx(70_000, rel=0.01)
