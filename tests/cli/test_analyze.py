"""`analyze` as users run it."""

import json
import re

import pytest

from tests.support.command import cli, output_of
from tests.support.handmade import Handmade
from tests.support.simulator import DDP, Job, Model, SlowHost, simulate
from tracekit.loaded import TABLES
from tracekit.report.json_report import KEYS

MARKUP = "\x1b[2J[bold]<img src=x> | **x** [a](http://b)\n"


def test_the_verdict_comes_first(slow):
    status, out, err = cli("analyze", slow)
    assert status == 0
    opening = r"Step time averages \d+ ms \(simulated\)\.\n\n1\. Rank 1 delays the other rank by "
    assert re.match(opening + r"(39|40)\.\d ms per step", out)
    assert "`tokenise`" in out
    assert "simulated" in err


def test_many_ranks_fit_one_screen(tmp_path):
    simulate(Job(DDP(128), Model(layers=2, kernels=1), [SlowHost(40, ranks=[77])], steps=2), tmp_path)
    lines = output_of("analyze", tmp_path).splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 80
    assert any(line.split()[:1] == ["77"] for line in lines)


def test_every_json_key_is_documented(slow):
    report = json.loads(output_of("analyze", slow, "--json"), parse_constant=pytest.fail)
    documented = {key.replace("[]", "") for key in KEYS}
    assert set(report) <= documented
    assert {f"ranks.{key}" for key in report["ranks"][0] if key not in TABLES["ranks"].columns} <= documented


@pytest.mark.parametrize(
    "trace",
    [
        Handmade(backend="gloo").steps(0, 100).op("aten::mm", 0, 50),
        Handmade().kernel(None, 0, 5),
        Handmade(backend="gloo").steps(0, 5),
        Handmade().steps(0, 9).kernel(0, 5, 5),
    ],
    ids=["cpu", "one kernel", "one marker", "no length"],
)
def test_every_table_copes_with_next_to_nothing(tmp_path, trace):
    path = trace.write(tmp_path)
    for name, table in TABLES.items():
        found = json.loads(output_of("analyze", path, "--show", name, "--json"))
        assert all(list(row) == list(table.columns) for row in found)
    for words in (["analyze"], ["analyze", "--markdown"], ["whatif"]):
        assert output_of(*words, path)


def test_names_from_a_trace_stay_text(tmp_path):
    path = (
        Handmade()
        .steps(0, 1000)
        .op("aten::mm", 0, 5)
        .span(MARKUP, 5, 900)
        .kernel(900, 905, 1000, MARKUP)
        .write(tmp_path)
    )
    for words in (
        ["analyze"],
        ["analyze", "--show", "kernels"],
        ["analyze", "--show", "findings"],
        ["whatif"],
    ):
        out = output_of(*words, path)
        assert "\x1b" not in out
        assert "[bold]" in out
    row = output_of("analyze", path, "--show", "host_sites", "--markdown").splitlines()[2]
    assert r"\<img src=x\> \| \*\*x\*\* \[a\]" in row


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--show", "nothing"], "Choose among"),
        (["--ranks", "1-"], "no number or range"),
        (["--steps", "99"], "no step 99"),
        (["--json", "--markdown"], "Choose one"),
    ],
)
def test_bad_usage_is_one_clear_message(slow, options, message):
    status, out, err = cli("analyze", *options, slow)
    assert (status, out) == (2, "")
    assert message in err


def test_one_bad_file_does_not_sink_the_rest(tmp_path):
    Handmade(0, 2).steps(0, 10).kernel(0, 5, 10).write(tmp_path)
    (tmp_path / "rank1_trace.json").write_text("")
    (tmp_path / "config.json").write_text('{"lr": 1}')
    report = json.loads(output_of("analyze", tmp_path, "--json"))
    assert [warning["code"] for warning in report["warnings"]] == ["unreadable_file", "missing_ranks"]


def test_an_exported_trace_is_not_taken_for_one_rank(slow, tmp_path):
    output_of("export", slow, "-o", tmp_path / "merged.json")
    original, again = (json.loads(output_of("analyze", path, "--json")) for path in (slow, tmp_path))
    assert [row["rank"] for row in again["ranks"]] == [row["rank"] for row in original["ranks"]]
    assert again["findings"][0]["ranks"] == original["findings"][0]["ranks"]


def test_the_cache_changes_no_answer(slow):
    assert len({output_of("analyze", slow, "--json", *flag) for flag in ([], [], ["--no-cache"])}) == 1
