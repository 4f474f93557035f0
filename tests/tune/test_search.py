"""What `tune` decides, where the launches and their results are made up."""

import math
from types import SimpleNamespace

import pytest

from tracekit.bench.intervals import Ratio
from tracekit.bench.plan import Settings, Variant
from tracekit.bench.results import Result, speed_of
from tracekit.bench.sameness import Sameness
from tracekit.tune import search
from tracekit.tune.launches import Recording
from tracekit.tune.report import tune_json, tune_text
from tracekit.tune.trials import Measured, Proposal
from tracekit_collectors.protocol.overrides import Effect


@pytest.fixture
def tuned(monkeypatch):
    """A job has a finding for each setting that it lacks. A setting's value says what it does to the job."""

    def run(effects, revealed=None, allow_numerics=False, together=1.0, **options):
        def proposals(run):
            names = [name for name in effects if (revealed or {}).get(name) in (None, *run.values)]
            finding = {"saving_us": 500, "saving_basis": "replay"}
            return [
                Proposal(name, True, finding | {"id": name}, 0.5) for name in names if name not in run.values
            ]

        def result(values, ratio, training="same"):
            step = Ratio(ratio, ratio - 0.01, ratio + 0.01)
            step_us = 1000 * math.prod(effects[name] for name in values if isinstance(effects[name], float))
            return Result(
                Variant("", ""), 4, speed_of(step), Sameness(training, "A note."), None, step_us, step
            )

        class Launches:
            count, seconds, interrupted, has_time_to_measure, notes = 0, 0, False, True, ()

            def __init__(self, *_):
                pass

            def record(self, values):
                does = [effects[name] for name in values]
                if "Ctrl-C" in does:
                    raise KeyboardInterrupt
                if "crashes" in does:
                    return Recording(None, [], "It ran out of memory.")
                applied = [Effect(name, True, f"set {name}") for name in values if effects[name] != "nothing"]
                return Recording(SimpleNamespace(values=values, findings=list), applied)

            def measure(self, before, after, still_to_come):
                does = [effects[name] for name in after.keys() - before.keys()]
                if does in (["differs"], ["unknown"]):
                    return Measured(result(before, 1), result(after, 0.1, does[0]), False)
                ratio = math.prod(does) * (together if len(does) > 1 else 1)
                return Measured(result(before, 1), result(after, ratio), False)

        stand_ins = {"Launches": Launches, "proposals": proposals, "records": list, "has_traces": bool}
        for name, value in (stand_ins | {"job_of": id, "frameworks": lambda _: ()}).items():
            monkeypatch.setattr(search, name, value)
        tuning = search.tune(
            ["python", "train.py"], Settings(allow_numerics=allow_numerics), print, **options
        )
        return tune_json(tuning) | {"text": " ".join(tune_text(tuning, 80).split())}

    return run


def outcomes(report):
    return {trial["setting"]: trial["outcome"] for trial in report["trials"]}


def test_only_a_proved_gain_with_the_same_training_is_kept(tuned):
    effects = {
        "num_workers": "differs",
        "pin_memory": "nothing",
        "reshard_after_forward": "crashes",
        "foreach": "unknown",
        "bucket_cap_mb": 1.0,
        "gc_interval": 1.2,
        "fused": 0.8,
    }
    report = tuned(effects)
    expected = ["changes_training", "no_effect", "failed", "unverified", "no_gain", "no_gain", "kept"]
    assert outcomes(report) == dict(zip(effects, expected, strict=True))
    assert report["ratio"] == 0.8 and [edit["setting"] for edit in report["edits"]] == ["fused"]
    assert "out of memory" in report["text"] and "from 1.00 ms to 800 us" in report["text"]


def test_it_looks_again_and_measures_what_it_kept_together(tuned):
    report = tuned({"fused": 0.8, "gc_freeze": 0.5}, revealed={"fused": "gc_freeze"}, together=1.25)
    assert list(outcomes(report).items()) == [("gc_freeze", "kept"), ("fused", "kept")]
    assert report["ratio"] == 0.5


def test_settings_that_lose_together_are_no_gain(tuned):
    report = tuned({"fused": 0.8, "gc_freeze": 0.5}, together=3)
    assert report["ratio"] is None and "together they did not prove a gain" in report["verdict"]


@pytest.mark.parametrize("allowed", [False, True])
def test_numerics_change_only_when_allowed(tuned, allowed):
    report = tuned({"autocast": 0.5}, allow_numerics=allowed)
    assert report["ratio"] == (0.5 if allowed else 1)
    assert ("--allow-numerics" in report["text"]) is not allowed


def test_ctrl_c_leaves_what_is_known(tuned):
    report = tuned({"gc_freeze": 0.5, "fused": 0.8, "foreach": "Ctrl-C"})
    assert report["interrupted"] and len(report["edits"]) == 2
    assert (report["ratio"], report["ratio_high"]) == (0.4, None) and "product" in report["verdict"]


def test_what_was_not_tried_is_named(tuned):
    report = tuned({"gc_freeze": 1.0, "fused": 0.8}, most_trials=1)
    assert "`fused=True` was not tried. Give a larger `--max-trials`." in report["notes"]
