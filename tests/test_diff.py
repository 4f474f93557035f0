"""Comparisons of simulated runs, whose differences are injected, and of the public pairs where present."""

import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tracekit
from tests.support import simulator as sim
from tests.support.command import cli
from tests.support.places import CORPUS, needs_corpus
from tracekit.diff.changes import CLEAR, TABLES
from tracekit.diff.gates import judge, parse_gate
from tracekit.diff.noise import critical_t, noise
from tracekit.report import diff as report
from tracekit.report import json_report
from tracekit.report.json_values import dumps

BASE = sim.Job(sim.DDP(ranks=2))
JOBS = {
    "base": BASE,
    "again": replace(BASE, seed=1, steps=6),
    "loader": replace(BASE, seed=2, steps=3, faults=[sim.SlowLoader(40)]),
    "kernel": replace(BASE, seed=3, faults=[sim.SlowGpu(2, "flash_fwd")]),
    "straggler": replace(BASE, seed=4, faults=[sim.SlowHost(40, ranks=[1], label="augment")]),
    "rough": replace(BASE, seed=5, faults=[sim.GcPause(100, every=4)]),
    "sharded": sim.Job(sim.FSDP(ranks=4), seed=6),
    "one_step": replace(BASE, steps=1),
    "one_slow_step": replace(BASE, steps=1, faults=[sim.SlowLoader(40)]),
    "lost": replace(BASE, faults=[sim.LostKernels(0, 1)]),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, job in JOBS.items():
        sim.simulate(job, folder / name)
    return folder


@pytest.fixture(scope="module")
def saved(runs):
    """Each run as a saved report, which is quick to compare."""

    def path(name):
        file = runs / f"{name}.json"
        if not file.exists():
            file.write_text(dumps(json_report.report(tracekit.load(runs / name, jobs=1))))
        return file

    return path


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
    for name in TABLES:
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
    assert "3 of 3 `all_reduce` calls a step moved from optimizer to backward" in verdict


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


@pytest.mark.parametrize("freedom", [1, 1.1, 1.7, 2, 2.2, 3, 5, 8, 20, 200])
def test_the_critical_value_encloses_95_percent_of_students_density(freedom):
    x = np.linspace(0, 1, 20_001)[1::2] * critical_t(np.array(float(freedom)))
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(freedom * math.pi)
    area = 2 * (scale * (1 + x**2 / freedom) ** (-(freedom + 1) / 2)).sum() * (x[1] - x[0])
    assert area == pytest.approx(0.95, abs=0.003)


@pytest.mark.parametrize("steps", [(2, 2), (3, 3), (1, 4), (4, 10)])
def test_pure_noise_is_rarely_called_a_change(steps):
    random = np.random.default_rng(0)
    a, b = (random.normal(size=(20_000, count)) for count in steps)
    spread = [side.std(axis=1, ddof=min(side.shape[1] - 1, 1)) for side in (a, b)]
    alarms = np.abs(a.mean(axis=1) - b.mean(axis=1)) > noise(spread[0], steps[0], spread[1], steps[1])
    assert 0.015 < alarms.mean() < 0.06


def test_saved_reports_compare_as_their_traces_do(runs, saved):
    direct = tracekit.compare(runs / "base", sorted((runs / "sharded").iterdir()))
    for other in (
        tracekit.compare(saved("base"), saved("sharded")),
        tracekit.compare(saved("base"), runs / "sharded"),
    ):
        assert (other.verdict, other.notes, other.after) == (direct.verdict, direct.notes, direct.after)
        for name in TABLES:
            pd.testing.assert_frame_equal(other.table(name), direct.table(name), check_exact=True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda saved: saved.pop("breakdown"), "no `breakdown`"),
        (lambda saved: saved.update(schema_version=2), "schema_version"),
        (lambda saved: saved["breakdown"].update(steps=0), "damaged"),
        (lambda saved: saved["breakdown"]["parts"].pop(0), "damaged"),
        (lambda saved: saved["breakdown"]["parts"][0].__setitem__(3, math.nan), "damaged"),
    ],
)
def test_a_damaged_report_is_refused(saved, tmp_path, damage, message):
    content = json.loads(saved("base").read_text())
    damage(content)
    (tmp_path / "bad.json").write_text(json.dumps(content))
    with pytest.raises(tracekit.TracekitError, match=f"bad.json.*{message}"):
        tracekit.compare(tmp_path / "bad.json", saved("base"))


def test_a_report_may_be_rewritten_but_not_cut(saved, tmp_path):
    text = saved("base").read_text()
    (tmp_path / "sorted.json").write_text(json.dumps(json.loads(text), sort_keys=True), encoding="utf-16")
    assert "unchanged" in tracekit.compare(tmp_path / "sorted.json", saved("base")).verdict
    (tmp_path / "cut.json").write_text(text[:3000])
    with pytest.raises(tracekit.TracekitError, match="not valid JSON"):
        tracekit.compare(tmp_path / "cut.json", saved("base"))


@pytest.mark.parametrize(
    ("gate", "failed"),
    [
        ("step>5%", True),
        ("step>10%", False),
        (" step > 15 ms", True),
        ("step>0.02s", False),
        ("compute>18000us", True),
        ("exposed_comm>1ms", False),
        ("forward>20%", True),
        ("backward>2%", False),
        ("backward>-5%", True),
        ("kernel:flash_fwd>90%", True),
        ("kernel:flash>90%", False),
        ("operator:aten::mm>5%", False),
    ],
)
def test_gates(saved, gate, failed):
    assert judge(parse_gate(gate), tracekit.compare(saved("base"), saved("kernel"))).failed == failed


@pytest.mark.parametrize(
    ("gate", "after", "message"),
    [
        ("step", "kernel", "in quotes"),
        ("step>5", "kernel", "cannot read"),
        ("stpe>5%", "kernel", "Choose among"),
        ("kernel:nothing>5%", "kernel", "no name"),
        ("compute>5%", "lost", "device events are missing"),
    ],
)
def test_a_gate_that_cannot_be_judged_never_passes(saved, gate, after, message):
    with pytest.raises(tracekit.TracekitError, match=message):
        judge(parse_gate(gate), tracekit.compare(saved("base"), saved(after)))


def test_names_from_a_trace_stay_text(saved, tmp_path):
    hostile = saved("kernel").read_text().replace("flash_fwd_kernel", "<b>x|`[a](b)\\u001b[2J")
    (tmp_path / "after.json").write_text(hostile)
    comparison = tracekit.compare(saved("base"), tmp_path / "after.json")
    assert "\x1b" not in report.diff_text(comparison, [], 80)
    (line,) = (
        line for line in report.diff_markdown(comparison, []).splitlines() if line.startswith("| \\<b")
    )
    assert line.replace("\\|", "").count("|") == 7 and "\x1b" not in line


def test_the_command_exits_by_its_gates(runs, saved):
    failed = cli(
        "diff", saved("base"), runs / "loader", "--fail-if", "step>5%", "--fail-if", "compute>5%", "--json"
    )
    assert failed.status == 1 and "FAILED `step>5%`" in failed.err
    assert [gate["failed"] for gate in json.loads(failed.out)["gates"]] == [True, False]
    passed = cli("diff", saved("loader"), saved("base"), "--fail-if", "step>5%", "--markdown")
    assert passed.status == 0 and "| data_loading |" in passed.out and "Passed" in passed.out
    missing = cli("diff", saved("base"), runs / "nowhere", "--fail-if", "step>5%")
    assert missing.status == 2 and "does not exist" in missing.err


@needs_corpus
def test_the_public_pairs():
    loader = tracekit.compare(CORPUS / "v100-loader-0-workers", CORPUS / "v100-loader-4-workers")
    assert "faster" in loader.verdict and "Waiting for data fell" in loader.verdict
    assert loader.table("causes")["cause"].iloc[0] == "data_loading"
    hook = tracekit.compare(CORPUS / "h100-overlap-before", CORPUS / "h100-overlap-after")
    assert "moved from optimizer to backward" in hook.verdict
    assert row(hook, "step", "exposed_comm")["change_us"] < 0
