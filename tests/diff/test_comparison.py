"""Comparisons of simulated runs, whose differences are injected, and of the public pairs where present."""

import json

import pytest

import tracekit
from tests.diff.runs import BASE, JOBS
from tests.support import simulator as sim
from tests.support.places import CORPUS, needs_corpus
from tracekit.diff.changes import CLEAR, TABLES
from tracekit.diff.gate_text import parse_gate
from tracekit.diff.gates import judge
from tracekit.report import diff as report


def row(comparison, table, name):
    rows = comparison.table(table)
    (found,) = rows[rows.iloc[:, 0] == name].to_dict("records")
    return found


@pytest.mark.parametrize("name", ["loader", "kernel", "straggler", "sharded"])
def test_causes_and_phases_add_up_to_the_true_change(saved, name):
    comparison = tracekit.compare(saved("base"), saved(name))
    change = row(comparison, "step", "step")["change_us"]
    assert change == pytest.approx(
        sim.simulate(JOBS[name]).mean_step_us - sim.simulate(BASE).mean_step_us, abs=5
    )
    for table in ("causes", "phases"):
        assert comparison.table(table)["change_us"].sum() == pytest.approx(change, abs=0.002)


def test_a_run_does_not_differ_from_itself(runs):
    comparison = tracekit.compare(runs / "straggler", tracekit.load(runs / "straggler"))
    assert "unchanged" in comparison.verdict and not comparison.notes
    for name in TABLES.keys() - {"memory_categories", "memory_lines"}:  # These need inspected steps.
        assert set(comparison.table(name)["status"]) == {"stayed" if name == "findings" else "same"}


def test_a_rerun_with_more_steps_shows_nothing_clear(saved):
    comparison = tracekit.compare(saved("base"), saved("again"))
    assert "No cause moved clearly" in comparison.verdict
    assert not any(comparison.table(name)["status"].isin(CLEAR).any() for name in TABLES)


def test_a_slow_loader_is_named_in_both_directions(saved):
    slower, faster = (
        tracekit.compare(*map(saved, pair)) for pair in (("base", "loader"), ("loader", "base"))
    )
    assert row(slower, "causes", "data_loading")["change_us"] == pytest.approx(40_000, rel=0.02)
    assert "slower" in slower.verdict and "Waiting for data rose" in slower.verdict
    assert "faster" in faster.verdict and "Waiting for data fell" in faster.verdict
    assert row(slower, "phases", "data")["mostly"] == "data_loading"
    assert faster.table("findings").query("kind == 'data_loading'")["status"].tolist() == ["vanished"]


def test_a_slow_kernel_is_followed_down_to_its_name(saved):
    comparison = tracekit.compare(saved("base"), saved("kernel"))
    added = 3 * 25_000 / 4  # one of the four kernels in each of three layers takes twice as long
    for table, name in [
        ("phases", "forward"),
        ("classes", "attention"),
        ("operators", "aten::_flash_attention_forward"),
        ("kernels", "flash_fwd_kernel"),
    ]:
        clear = comparison.table(table).query("status == 'grew'")
        assert clear.iloc[:, 0].tolist() == [name]
        assert clear["change_us"].iloc[0] == pytest.approx(added, rel=0.03)
    assert "`flash_fwd_kernel`" in comparison.verdict


def test_a_new_straggler_is_named_with_its_rank_and_place(saved):
    comparison = tracekit.compare(saved("base"), saved("straggler"))
    assert row(comparison, "host", "augment")["change_us"] == pytest.approx(40_000 / 2, rel=0.03)
    assert "New finding: Rank 1" in report.diff_text(comparison, [], 200)


def test_chosen_ranks_are_compared_alone(runs):
    before, after = (tracekit.load(runs / name, ranks=[1]) for name in ("base", "straggler"))
    assert row(tracekit.compare(before, after), "host", "augment")["change_us"] == pytest.approx(
        40_000, rel=0.03
    )


def test_another_layout_and_world_size(saved):
    comparison = tracekit.compare(saved("base"), saved("sharded"))
    statuses = comparison.table("collectives").groupby("collective")["status"].agg(set).to_dict()
    assert statuses == {
        "all_reduce": {"vanished"},
        "all_gather": {"appeared"},
        "reduce_scatter": {"appeared"},
    }
    assert "from 2 to 4" in comparison.notes[0]


def test_collectives_launched_from_another_phase_are_told(saved, tmp_path):
    content = json.loads(saved("base").read_text())
    for part in content["breakdown"]["parts"]:
        if part[0].startswith("collective"):
            part[2] = "optimizer"
    (tmp_path / "late.json").write_text(json.dumps(content))
    verdict = tracekit.compare(tmp_path / "late.json", saved("base")).verdict
    assert "3 of 3 `all_reduce` calls per step moved from optimizer to backward" in verdict


def test_a_step_is_not_held_against_a_whole_trace(saved, tmp_path):
    (tmp_path / "whole.json").write_text(saved("base").read_text().replace("ProfilerStep", "the whole trace"))
    comparison = tracekit.compare(saved("loader"), tmp_path / "whole.json")
    assert "Only one of the runs has steps" in comparison.verdict and "faster" not in comparison.verdict
    with pytest.raises(tracekit.TracekitError, match="only one run has steps"):
        judge(parse_gate("step>5%"), comparison)


def test_one_stall_is_noise_and_leaves_the_median(saved):
    comparison = tracekit.compare(saved("base"), saved("rough"))
    assert row(comparison, "step", "step")["change_us"] == pytest.approx(100_000 / 4, rel=0.05)
    assert "within step-to-step noise" in comparison.verdict and "median" in comparison.verdict
    gate = parse_gate("step>5%")
    assert judge(gate, comparison).failed and not judge(gate, comparison, allow_noise=True).failed


def test_single_steps_are_not_called_clear(saved):
    comparison = tracekit.compare(saved("one_step"), saved("one_slow_step"))
    assert row(comparison, "step", "step")["status"] == "untested" and "cannot tell" in comparison.verdict
    assert judge(parse_gate("step>5%"), comparison, allow_noise=True).failed
    assert row(tracekit.compare(saved("base"), saved("one_slow_step")), "step", "step")["status"] == "grew"


def test_names_from_a_trace_stay_text(saved, tmp_path):
    hostile = saved("kernel").read_text().replace("flash_fwd_kernel", "<b>x|`[a](b)\\u001b[2J")
    (tmp_path / "after.json").write_text(hostile)
    comparison = tracekit.compare(saved("base"), tmp_path / "after.json")
    assert "\x1b" not in report.diff_text(comparison, [], 80)
    (line,) = (
        line for line in report.diff_markdown(comparison, []).splitlines() if line.startswith("| \\<b")
    )
    assert line.replace("\\|", "").count("|") == 7 and "\x1b" not in line


@needs_corpus
def test_the_public_pairs():
    loader = tracekit.compare(CORPUS / "v100-loader-0-workers", CORPUS / "v100-loader-4-workers")
    assert "faster" in loader.verdict and "Waiting for data fell" in loader.verdict
    assert loader.table("causes")["cause"].iloc[0] == "data_loading"
    hook = tracekit.compare(CORPUS / "h100-overlap-before", CORPUS / "h100-overlap-after")
    assert "moved from optimizer to backward" in hook.verdict
    assert row(hook, "step", "exposed_comm")["change_us"] < 0
