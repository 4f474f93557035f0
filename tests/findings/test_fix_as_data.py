"""A finding's `id` survives another recording, and its `fix` says what its prose says."""

import importlib
import io
import json
import pkgutil
import re
import string

import pandas as pd
import pytest

import tracekit.findings
from tests.support.handmade import Handmade, load
from tracekit.findings.finding import Finding, findings_table, function_of
from tracekit.findings.remedy import Remedy, choices_in
from tracekit.job.account.user_lines import LineTime
from tracekit.loaded import job_of
from tracekit.model.sites import Site, SiteKind
from tracekit.model.vocabulary.trainers import Framework
from tracekit.report.table_files import csv_bytes, parquet_bytes

WITH_SETTINGS = {
    name: value
    for module in pkgutil.walk_packages(tracekit.findings.__path__, "tracekit.findings.")
    for name, value in vars(importlib.import_module(module.name)).items()
    if isinstance(value, Remedy) and value.sets and ... not in value.sets.values()
}
# Where the prose describes the change, and does not write it out.
DESCRIBED = {"CHECKPOINT_LESS", "COLLECT_TOGETHER", "COMPILE", "NO_ANOMALY_DETECTION", "SYNC_ONCE"}


def debugged(folder, search_us, checks_us, **frameworks):
    """A step with two debugging aids."""
    noted = {"debug_modes": ["find_unused_parameters"], "frameworks": frameworks}
    trace = Handmade(backend="gloo", tracekit=noted).steps(0, 10_000)
    end = search_us + checks_us
    trace.op("torch.distributed.ddp.reducer::search_unused_parameters", 0, search_us)
    trace.op("c10d::allreduce_", search_us, end).op("aten::equal", end - 100, end - 50)
    folder.mkdir()
    return load(folder, trace.op("aten::mm", end, 10_000)).findings().query("kind == 'debug_mode'")


def test_an_id_stays_when_times_and_order_change(tmp_path):
    first, second = debugged(tmp_path / "a", 3000, 1000), debugged(tmp_path / "b", 1000, 2500)
    assert first["id"].tolist() == ["debug_mode:find_unused_parameters", "debug_mode:TORCH_DISTRIBUTED_DEBUG"]
    assert second["id"].tolist() == first["id"].tolist()[::-1]


def test_a_setting_is_given_in_the_terms_of_the_framework(tmp_path):
    findings = debugged(tmp_path / "a", 3000, 1000, hf_trainer={})
    code = "TrainingArguments(ddp_find_unused_parameters=False)"
    assert findings["fix"].tolist() == [
        [{"setting": "find_unused_parameters", "value": False, "code": code}],
        [{"setting": "TORCH_DISTRIBUTED_DEBUG", "value": None, "code": "unset TORCH_DISTRIBUTED_DEBUG"}],
    ]
    assert code in findings["advice"][0] and code in csv_bytes(findings).decode()
    stored = pd.read_parquet(io.BytesIO(parquet_bytes(findings)))
    assert json.loads(stored["fix"][0]) == findings["fix"][0]


def test_a_cost_in_code_has_its_line_as_fix_and_its_function_in_the_id():
    def spot(line):
        sites = (LineTime(Site(SiteKind.FRAME, "augment", "/job/train.py", line), 1000),)
        return Finding("hotspot", [0], "Slow", "", "Do less.", sites, subject=function_of(sites))

    table = findings_table([spot(50), spot(41)])
    assert table["id"].tolist() == ["hotspot:train.py:augment#2", "hotspot:train.py:augment"]
    assert table["fix"][1] == [{"file": "/job/train.py", "line": 41}]


@pytest.mark.parametrize("framework", [None, *Framework])
def test_the_prose_writes_out_every_setting_of_the_data(tmp_path, framework):
    noted = {"frameworks": {framework.value: {}} if framework else {}}
    job = job_of(load(tmp_path, Handmade(tracekit=noted).steps(0, 100).op("aten::mm", 0, 50)))
    for name in WITH_SETTINGS.keys() - DESCRIBED:
        remedy = WITH_SETTINGS[name]
        blanks = {field: "" for _, field, _, _ in string.Formatter().parse(remedy.plain) if field}
        advice = remedy.for_job(job, **blanks | {"optimizer": ""})
        for choice in choices_in(advice):
            assignment = re.search(r"[\w.]+=[^,)]+", choice.code)
            assert (assignment[0] if assignment else choice.code) in advice, name
