"""What holds of the verdict on any job. benchmarks/properties.py applies the same checks to any traces."""

from dataclasses import replace

import pytest

import tracekit
from tests.support import simulator as sim
from tests.support import verdict_properties as properties
from tests.support.places import ROOT
from tests.support.simulated import run_of
from tests.support.simulator import DDP, FSDP, TP, Job, Model, Pipeline

SMALL = Model(layers=2, forward_ms=4, backward_ms=8, kernels=2, optimizer_ms=1)
JOBS = {
    "healthy": Job(DDP(3, 0.2), SMALL),
    "slow host": Job(DDP(3, 0.2), SMALL, [sim.SlowHost(15, ranks=[1], label="log")]),
    "slow GPU": Job(FSDP(3, 0.2), SMALL, [sim.SlowGpu(1.4, ranks=[2])], sync_each_step=False),
    "slow loaders": Job(TP(2, 0.1), SMALL, [sim.SlowLoader(10)]),
    "no overlap": Job(FSDP(2, 3, series=True), SMALL),
    "slow stage": Job(Pipeline(2, 4), SMALL, [sim.SlowStage(1, 2)], steps=3),
}


@pytest.fixture(scope="module", params=JOBS)
def simulated(request, tmp_path_factory):
    job, folder = JOBS[request.param], tmp_path_factory.mktemp("job")
    return job, sim.simulate(job, folder), tracekit.load(folder, cache=False, jobs=1)


def violations(run):
    checks = (properties.impossible_savings, properties.harmful_speed_ups, properties.disagreeing_figures)
    return [violation for check in checks for violation in check(run)]


def test_the_figures_of_a_simulated_job_agree(simulated):
    job, truth, run = simulated
    assert violations(run) == []
    replayed = run.findings().query("saving_basis == 'replay'")["saving_us"]
    fixed = Job(FSDP(2, 3), SMALL) if job is JOBS["no overlap"] else replace(job, faults=[])
    gain_us = truth.mean_step_us - sim.simulate(fixed).mean_step_us
    assert (replayed <= gain_us + 0.02 * truth.mean_step_us).all()


@pytest.mark.parametrize("folder", sorted((ROOT / "sample_traces").glob("*/")), ids=lambda path: path.name)
def test_the_figures_of_a_sample_agree(folder):
    assert violations(tracekit.load(folder, jobs=1)) == []


def test_the_checks_notice_a_wrong_figure(tmp_path, monkeypatch):
    run, _ = run_of(JOBS["slow host"], tmp_path)
    findings = run.findings().assign(saving_us=1e9, title="It waits for 1.00 us per step (50%)")
    monkeypatch.setattr(run, "findings", lambda: findings)
    assert len(properties.impossible_savings(run)) == len(findings) > 0
    assert len(properties.disagreeing_figures(run)) >= len(findings)


@pytest.mark.parametrize("name", ["healthy", "slow host", "slow loaders"])
def test_dropping_events_gives_no_new_culprit_in_silence(name, tmp_path):
    files = sim.simulate(JOBS[name], tmp_path / "whole").files
    run, documents = tracekit.load(files, cache=False, jobs=1), properties.read_documents(files)
    parts = {
        "kernels of rank 0": properties.without_category(documents, "kernel", ranks=[0]),
        "launches of rank 0": properties.without_category(documents, "cuda_runtime", ranks=[0]),
        "operators": properties.without_category(documents, "cpu_op"),
        "annotations": properties.without_category(documents, "user_annotation"),
        "the middle of rank 0": properties.without_time_range(documents, 0.4, 0.6, ranks=[0]),
        "the end": properties.without_time_range(documents, 0.7, 1),
        "rank 1": properties.without_rank(documents, 1),
    }
    found = {name: properties.silent_new_culprits(run, part, tmp_path / name) for name, part in parts.items()}
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


def test_a_real_run_without_gloos_spans_gets_a_warning(tmp_path):
    files = sorted((ROOT / "sample_traces" / "ddp_slow_rank").rglob("*.json.gz"))
    run = tracekit.load(files, jobs=1)
    part = properties.without_category(properties.read_documents(files), "user_annotation")
    assert "missing_collectives" not in set(run.warnings()["code"])
    assert properties.silent_new_culprits(run, part, tmp_path / "part") == []
    assert "missing_collectives" in set(tracekit.load(tmp_path / "part", jobs=1).warnings()["code"])
