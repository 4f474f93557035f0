"""Each piece of advice, applied as printed, runs and keeps the global batch.

DeepSpeed, Lightning, the Trainer and Accelerate train on two ranks. Megatron Core and torchtitan build their
configuration. The settings come from the advice's text, so a change of the text changes the test.
"""

import functools
import importlib
import json
import pkgutil
import subprocess

import pytest

import tracekit.findings
from tests.collect.support import PYTHON
from tests.frameworks.advice_cases import CASES, FEWER, MORE, USUAL, Case
from tests.frameworks.printed import applied
from tests.frameworks.support import JOBS
from tests.support.handmade import Handmade, load
from tracekit.findings.remedy import Remedy
from tracekit.loaded import job_of
from tracekit.model.vocabulary.trainers import Framework

REMEDIES = {
    name: value
    for module in pkgutil.walk_packages(tracekit.findings.__path__, "tracekit.findings.")
    for name, value in vars(importlib.import_module(module.name)).items()
    if isinstance(value, Remedy) and value.by_framework
}
# What the rules fill in.
VALUES = {"factor": 2, "workers": 2, "optimizer": "AdamW", "unit": "rank", "count": "8 microbatches"}
VALUES |= {"busiest": "stage 1", "lightest": "stage 0", "share": "50%", "bucket_cap_mb": 3, "num_workers": 1}
VALUES |= dict.fromkeys(("now", "how", "fallback", "unless_set"), "")
SCRIPTS = {Framework.HF_TRAINER: "huggingface", Framework.ACCELERATE: "huggingface"}
FUSED_AND_CLIPPED = USUAL[Framework.LIGHTNING] | {"AdamW.fused": True, "Trainer.precision": "bf16-mixed"}


def cases_of(framework):
    return {name: case for name, case in CASES[framework].items() if isinstance(case, Case)}


@pytest.fixture(scope="module")
def before_and_after(tmp_path_factory):
    @functools.cache
    def job_under(framework):
        trace = Handmade(tracekit={"frameworks": {framework.value: {}}}).steps(0, 100).op("aten::mm", 0, 50)
        return job_of(load(tmp_path_factory.mktemp("trace"), trace))

    def settings(framework, name):
        before = USUAL[framework] | CASES[framework][name].settings
        return before, applied(REMEDIES[name].for_job(job_under(framework), **VALUES), before)

    return settings


@pytest.fixture(scope="module")
def result_of(tmp_path_factory, before_and_after):
    """One launch runs all of a framework's cases, since importing it costs more than they do."""

    @functools.cache
    def launch(framework):
        wanted = [one for name in cases_of(framework) for one in before_and_after(framework, name)]
        wanted += [FUSED_AND_CLIPPED] if framework == Framework.LIGHTNING else []
        distinct = [one for place, one in enumerate(wanted) if one not in wanted[:place]]
        folder = tmp_path_factory.mktemp(framework.value)
        (folder / "settings.json").write_text(json.dumps(distinct))
        script = JOBS / f"advised_{SCRIPTS.get(framework, framework.value)}.py"
        done = subprocess.run([PYTHON, script], cwd=folder, capture_output=True, text=True, timeout=600)
        return done, distinct, folder / "results.json"

    def result(framework, settings):
        done, distinct, path = launch(framework)
        assert done.returncode == 0, done.stderr[-3000:]
        return json.loads(path.read_text())[distinct.index(settings)]

    return result


def test_each_frameworks_wording_has_a_case():
    worded = {
        (framework, name)
        for name, remedy in REMEDIES.items()
        for framework, text in remedy.by_framework.items()
        if text
    }
    assert worded == {(framework, name) for framework, cases in CASES.items() for name in cases}


@pytest.mark.parametrize(
    ("framework", "name"),
    [(framework, name) for framework in CASES for name in cases_of(framework)],
    ids=lambda value: getattr(value, "value", value),
)
def test_advice_runs_and_keeps_the_global_batch(before_and_after, result_of, framework, name):
    settings = before_and_after(framework, name)
    assert settings[0] != settings[1], "The advice changes nothing."
    before, after = (result_of(framework, one) for one in settings)
    for result in (before, after):
        assert "error" not in result, result["error"]
    assert after["global_batch"] == before["global_batch"]
    assert after.get("stated_batch") == before.get("stated_batch")
    for key, effect in CASES[framework][name].effects.items():
        if effect == FEWER:
            assert after[key] < before[key]
        elif effect == MORE:
            assert after[key] > before[key]
        else:
            assert after[key] == effect != before[key]


def test_lightning_does_refuse_what_the_advice_steers_clear_of(result_of):
    assert (
        "does not allow for gradient clipping" in result_of(Framework.LIGHTNING, FUSED_AND_CLIPPED)["error"]
    )
