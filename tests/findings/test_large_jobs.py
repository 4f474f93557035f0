"""Savings from a replay of representatives equal those from a replay of every rank."""

import pytest

import tracekit
from tests.support.simulator import DDP, Job, Model, Pipeline, SlowGpu, simulate
from tracekit.execution.sources import Sources
from tracekit.findings import large_jobs
from tracekit.job.comm import representatives
from tracekit.loaded import job_of

MODEL = Model(layers=1, forward_ms=3, backward_ms=6, kernels=1)


@pytest.fixture(autouse=True)
def few_representatives(monkeypatch):
    for name, count in (("_LATEST", 1), ("_SPREAD", 4), ("_MOST_SUSPECTED", 1)):
        monkeypatch.setattr(representatives, name, count)


@pytest.mark.parametrize(
    ("layout", "replica"),
    [(DDP(ranks=12), {7}), (Pipeline(stages=2, dp=8, tp=2, microbatches=2), {6, 7, 22, 23})],
)
def test_representatives_give_the_savings_of_the_whole(tmp_path, monkeypatch, layout, replica):
    simulate(Job(layout, MODEL, [SlowGpu(1.6, ranks=[7])], steps=3), tmp_path)
    whole = tracekit.load(tmp_path, jobs=1)
    expected = whole.findings()

    small = representatives.representatives(job_of(whole), [[7]])
    assert replica < set(small.ranks) and len(small.ranks) <= 6 * len(replica)

    monkeypatch.setattr(large_jobs, "MOST_RANKS_REPLAYED", 0)
    monkeypatch.setattr(Sources, "cached", lambda self, files, what, build: build())
    sampled = tracekit.load(tmp_path, jobs=1)
    found = sampled.findings()
    assert "replay" not in job_of(sampled).memo
    columns = ["kind", "ranks", "title", "saving_basis"]
    assert found[columns].equals(expected[columns])
    assert found.set_index("kind").loc["straggler", "saving_basis"] == "replay"
    for row, whole_us in zip(found.itertuples(), expected["saving_us"], strict=True):
        # Another schedule is built from means over the replicas, in which the slow one now weighs more.
        margin_us = 0.02 * whole.typical_step_us if row.kind == "pipeline_bubble" else 0.02 * whole_us
        assert row.saving_us == pytest.approx(whole_us, abs=margin_us)


def test_a_job_of_few_replicas_has_no_representatives(tmp_path):
    simulate(Job(Pipeline(stages=2, dp=3, tp=3, microbatches=2), MODEL, steps=2), tmp_path)
    assert representatives.representatives(job_of(tracekit.load(tmp_path, jobs=1)), []) is None
