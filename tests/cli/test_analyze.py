"""`analyze` and `whatif` as users run them."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.handmade import Handmade
from tests.support.simulator import DDP, Job, Model, SlowHost, simulate
from tracekit.cli.main import main
from tracekit.report.json_report import KEYS
from tracekit.run import TABLES

COMMAND = [sys.executable, "-m", "tracekit"]
HOSTILE = "\x1b[2J[bold]<img src=x> | **x** [a](http://b)\n"


@pytest.fixture
def tracekit(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tracekit", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return (ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder, труд")
    simulate(Job(DDP(2), faults=[SlowHost(40, ranks=[1], label="tokenise")]), folder)
    return folder


def test_the_verdict_comes_first(tracekit, slow):
    status, out, err = tracekit("analyze", slow)
    assert status == 0
    assert re.match(r"Step \d+ ms \(simulated\)\. Rank 1 holds up 1 rank for (39|40)\.\d ms a step", out)
    assert "`tokenise`" in out
    assert "simulated" in err


def test_many_ranks_fit_one_screen(tracekit, tmp_path):
    simulate(Job(DDP(128), Model(layers=2, kernels=1), [SlowHost(40, ranks=[77])], steps=2), tmp_path)
    lines = tracekit("analyze", tmp_path)[1].splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 80
    assert any(line.split()[:1] == ["77"] for line in lines)


def test_every_json_key_is_documented(tracekit, slow):
    report = json.loads(tracekit("analyze", slow, "--json")[1], parse_constant=pytest.fail)
    documented = {key.replace("[]", "") for key in KEYS}
    assert set(report) <= documented
    assert {f"ranks.{key}" for key in report["ranks"][0] if key not in TABLES["ranks"].columns} <= documented


def cpu_trace():
    return Handmade(backend="gloo").steps(0, 100).op("aten::mm", 0, 50)


@pytest.mark.parametrize(
    "trace",
    [
        cpu_trace(),
        Handmade().kernel(None, 0, 5),
        Handmade(backend="gloo").steps(0, 5),
        Handmade().steps(0, 9).kernel(0, 5, 5),
    ],
    ids=["cpu", "one kernel", "one marker", "no length"],
)
def test_every_table_copes_with_next_to_nothing(tracekit, tmp_path, trace):
    path = trace.write(tmp_path)
    for name, table in TABLES.items():
        status, out, err = tracekit("analyze", path, "--show", name, "--json")
        assert status == 0, err
        assert all(list(row) == list(table.columns) for row in json.loads(out))
    assert [tracekit(*words, path)[0] for words in (["analyze"], ["analyze", "--markdown"], ["whatif"])] == [
        0,
        0,
        0,
    ]


def test_names_from_a_trace_stay_text(tracekit, tmp_path):
    path = (
        Handmade()
        .steps(0, 1000)
        .op("aten::mm", 0, 5)
        .span(HOSTILE, 5, 900)
        .kernel(900, 905, 1000, HOSTILE)
        .write(tmp_path)
    )
    for words in (
        ["analyze"],
        ["analyze", "--show", "kernels"],
        ["analyze", "--show", "findings"],
        ["whatif"],
    ):
        out = tracekit(*words, path)[1]
        assert "\x1b" not in out
        assert "[bold]" in out
    row = tracekit("analyze", path, "--show", "host_sites", "--markdown")[1].splitlines()[2]
    assert r"\<img src=x\> \| \*\*x\*\* \[a\]" in row


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["analyze", "--show", "nothing"], "Choose among"),
        (["analyze", "--ranks", "1-"], "no number or range"),
        (["analyze", "--steps", "99"], "no step 99"),
        (["analyze", "--json", "--markdown"], "Choose one"),
        (["whatif", "--speedup", "gemm"], "gemm=2"),
    ],
)
def test_bad_usage_is_one_clear_message(tracekit, slow, words, message):
    status, out, err = tracekit(*words, slow)
    assert (status, out) == (2, "")
    assert message in err


def test_one_bad_file_does_not_sink_the_rest(tracekit, tmp_path):
    Handmade(0, 2).steps(0, 10).kernel(0, 5, 10).write(tmp_path)
    (tmp_path / "rank1_trace.json").write_text("")
    (tmp_path / "config.json").write_text('{"lr": 1}')
    report = json.loads(tracekit("analyze", tmp_path, "--json")[1])
    assert [warning["code"] for warning in report["warnings"]] == ["unreadable_file", "missing_ranks"]


def test_an_exported_trace_is_not_taken_for_a_rank(tracekit, slow, tmp_path):
    assert tracekit("export", slow, "-o", tmp_path / "merged.json")[0] == 0
    status, _, err = tracekit("analyze", tmp_path)
    assert status == 2
    assert "`tracekit export` wrote it" in err


def test_the_cache_changes_no_answer(tracekit, slow):
    assert len({tracekit("analyze", slow, "--json", *flag)[1] for flag in ([], [], ["--no-cache"])}) == 1


def test_whatif_json(tracekit, slow):
    found = json.loads(tracekit("whatif", slow, "--fix-rank", 1, "--json")[1])
    assert found["replayed_step_us"] - found["predicted_step_us"] == pytest.approx(40_000, rel=0.02)
    assert {"measured_step_us", "unexplained_us"} < set(found)


def test_a_closed_pipe_is_no_error(slow):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*COMMAND, "analyze", slow, "--json"], stdout=writer, stderr=subprocess.PIPE, text=True
    )
    os.close(writer)
    assert done.stderr.splitlines() == ["warning: These traces are simulated. They did not run on a GPU."]
    assert done.returncode == 141


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_one_message(slow):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "analyze", slow], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert "No space left" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_help_imports_nothing_heavy_and_analysis_no_torch(slow):
    script = "import sys\nfrom tracekit.cli.main import main\ntry: main()\nfinally: print(*sys.modules)"
    for words, absent in (
        (["--help"], {"numpy", "pandas", "torch"}),
        (["analyze", slow], {"torch", "streamlit"}),
    ):
        out = subprocess.run(
            [sys.executable, "-c", script, *words], capture_output=True, text=True, check=True
        ).stdout
        assert not absent & set(out.splitlines()[-1].split())
