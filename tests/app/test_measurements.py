"""The saved JSON of `bench` and `tune` in the dashboard. Their own code writes it, from made-up results."""

import json

import pytest

from tests.app.support import figures, links, open_page, said
from tests.support.handmade import HOSTILE, late_rank
from tracekit.bench.intervals import Ratio
from tracekit.bench.plan import Variant
from tracekit.bench.report import bench_json
from tracekit.bench.results import Bench, Result, speed_of
from tracekit.bench.sameness import Sameness
from tracekit.cli.dashboard import offered_runs
from tracekit.tune.report import tune_json
from tracekit.tune.trials import Edit, Measured, Outcome, Proposal, Trial, Tuning


def result(name, ratio, training="same"):
    step = Ratio(ratio, ratio - 0.02, ratio + 0.02)
    variant = Variant(name, ["python", f"{name}.py"])
    return Result(variant, 6, speed_of(step), Sameness(training, "A note."), None, 1000 * ratio, step, 2**30)


def bench():
    failed = Result(Variant("D", ["python"]), 0, "failed", Sameness("unknown", ""), "It crashed.")
    results = [result("A", 1), result("B", 0.8), result("C", 0.5, "differs"), failed]
    return bench_json(Bench(results, 18, 60, 20, 5, False, []), [])


def tuning():
    def proposal(setting, value):
        return Proposal(setting, value, {"id": "a", "saving_us": 400, "saving_basis": "replay"}, 0.4)

    edit = Edit("num_workers", 4, "pass `num_workers=4`", "train.py", 7, HOSTILE)
    measured = Measured(result("A", 1), result("B", 0.7), False)
    trials = [
        Trial(proposal("num_workers", 4), Outcome.KEPT, "", measured, (edit,)),
        Trial(proposal("fused", True), Outcome.FAILED, "It ran out of memory."),
    ]
    return tune_json(Tuning(["python", "train.py"], trials, measured, launches=12, seconds=50))


def saved(folder, content, encoding="utf-8"):
    (path := folder / "result.json").write_text(json.dumps(content, indent=2), encoding)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_faster_job_that_trains_differently_is_no_gain(tmp_path, encoding):
    app = open_page("overview", saved(tmp_path, bench(), encoding))
    (chart,) = figures(app)
    assert chart["layout"]["yaxis"]["ticktext"] == ["B", "C (training differs)"]
    assert {bar["name"]: bar["hovertext"] for bar in chart["data"]} == {
        "a proved gain": ["-20.0% (-22.0% to -18.0%)"],
        "no proved gain": ["-50.0% (-52.0% to -48.0%)"],
    }
    assert "It crashed" in " ".join(one.value for one in app.markdown)
    assert links(app) == []


def test_a_tuning_has_its_predictions_and_its_edits(tmp_path):
    app = open_page("kernels", saved(tmp_path, tuning()))
    rows = app.dataframe[0].value[["name", "predicted", "change", "outcome"]].fillna("")
    assert rows.to_numpy().tolist() == [
        ["num_workers=4", "-40.0%", "-30.0% (-32.0% to -28.0%)", "kept"],
        ["fused=True", "-40.0%", "", "failed"],
    ]
    assert app.code[-1].value.startswith("train.py:7   ")


def test_a_file_that_was_cut_off_gives_a_message(tmp_path):
    path = saved(tmp_path, bench())
    path.write_text(path.read_text()[:300])
    assert "result.json is not whole" in said(open_page("overview", path))


def test_results_are_offered_after_the_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, bench())
    (tmp_path / "config.json").write_text("{}")
    assert offered_runs([]) == offered_runs(["result.json"]) == [["result.json"]]
    (tmp_path / "run").mkdir()
    late_rank(tmp_path / "run")
    assert offered_runs([]) == offered_runs(["result.json", "run"]) == [["run"], ["result.json"]]
    assert "Only one run" in said(open_page("compare", "run", "result.json"))
