import os

import pytest

from tracekit.errors import TracekitError
from tracekit.read.discover import discover, find_runs


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make_files(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()

    return make_files


def found(*paths):
    return [str(path) for path in discover(paths)]


def test_a_folder_gives_its_traces_in_natural_order(make):
    traces = [
        "p/iteration_4/rank2_trace.json.gz",
        "p/iteration_4/rank10_trace.json",
        "p/iteration_10/Ü x.JSON",
    ]
    make(
        *traces,
        "p/train.log",
        "p/.staging/a.json",
        "p/.a.json",
        "p/a.json.tmp",
        "p/a.tmp.json",
        "p/__MACOSX/a.json",
    )
    os.mkfifo("p/pipe.json")
    assert found("p") == traces


def test_earlier_runs_are_passed_over_only_beside_a_manifest(make):
    make("p/manifest.json", "p/a.json", "p/earlier/1/manifest.json", "p/earlier/1/a.json", "q/earlier/a.json")
    assert found("p") == found("p/*") == found("p/**/*.json") == ["p/a.json"]
    assert found("p/earlier/1", "q") == ["p/earlier/1/a.json", "q/earlier/a.json"]


def test_named_files_globs_and_repeats(make):
    make("p/a.json", "p/b.json", "run[1]/c.json", "anything.bin")
    assert found("p/[b].json", "p", os.path.abspath("p/a.json")) == ["p/b.json", "p/a.json"]
    assert found("run[1]", "anything.bin") == ["run[1]/c.json", "anything.bin"]


def test_links_are_followed_once(make):
    make("p/a.json", "elsewhere/b.json")
    for name, target in (
        ("up", "."),
        ("again", "."),
        ("self", "self"),
        ("out", "../elsewhere"),
        ("x.json", "x.json"),
    ):
        os.symlink(target, f"p/{name}")
    assert found("p") == ["p/a.json", "p/out/b.json", "p/x.json"]
    assert found("p/**/*.json") == ["p/a.json", "p/out/b.json"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [("p", "no trace in p"), ("p/*.json", "no trace"), ("q", "q does not exist"), ("pipe", "pipe")],
)
def test_nothing_found(make, given, cause):
    make("p/train.log")
    os.mkfifo("pipe")
    with pytest.raises(TracekitError, match=cause):
        discover([given])


def test_find_runs(make):
    make(
        "a/iteration_4/rank0_trace.json", "a/iteration_8/rank0_trace.json", "logs/b/rank0/h_1.2.pt.trace.json"
    )
    make("conf/config.json", "1/2/3/4/5/6/trace.json", ".git/trace.json")
    assert [str(run) for run in find_runs(".")] == ["a", "logs/b"]
    assert find_runs("absent") == []


def test_the_dataflow_that_a_shell_pattern_names_is_no_trace(tmp_path):
    trace, dataflow = tmp_path / "rank0_trace.json.gz", tmp_path / "rank0_trace.dataflow"
    trace.touch()
    dataflow.touch()
    assert discover([dataflow, trace]) == [trace]
