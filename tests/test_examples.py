"""Each example runs under `tracekit collect`, and its traces hold what its source says they must."""

import re
from collections import Counter

import pytest

from tests.support.collected import SCHEDULES, SLOW_MS, SLOW_RANK
from tests.support.command import output_of
from tests.support.places import ROOT, SAMPLES
from tests.support.raw import RawTrace


def traces(folder, ranks=2):
    loaded = [RawTrace(path) for path in sorted(folder.rglob("*.json.gz"))]
    assert [trace.document["distributedInfo"]["rank"] for trace in loaded] == list(range(ranks))
    return loaded


def steps(trace):
    return [int(name.split("#")[1]) for name in trace.names("ProfilerStep#")]


def test_examples_do_not_know_tracekit():
    scripts = list((ROOT / "examples").glob("*.py"))
    assert len(scripts) >= 5
    assert [script.name for script in scripts if "tracekit" in script.read_text()] == []


def test_the_readmes_first_finding_is_what_its_sample_gives():
    """With the text of its line, which is shown only while the example is as it was recorded."""
    quoted = (ROOT / "README.md").read_text("utf-8").split("```")[3]
    assert "teacher(tokens)" in quoted
    assert " ".join(quoted.split()) in " ".join(output_of("analyze", str(SAMPLES / "distill")).split())


def test_ddp(ddp_run):
    ranks = traces(ddp_run)
    for trace in ranks:
        assert steps(trace) == [3, 4, 5]
        assert len(trace.spans("DistributedDataParallel.forward")) == 3
        assert len(trace.spans("enumerate(DataLoader)")) == 3
        assert len(trace.spans("gloo:all_reduce")) >= 3
    assert [len(trace.spans("tracekit::checkpoint")) for trace in ranks] == [1, 0]


def test_slow_rank(slow_rank_run):
    for rank, trace in enumerate(traces(slow_rank_run)):
        stalls = [span["dur"] >= SLOW_MS * 1000 for span in trace.spans("augment_batch")]
        assert stalls == ([True] * 3 if rank == SLOW_RANK else [])


def test_dispatch_bound(dispatch_bound_run):
    for trace in traces(dispatch_bound_run):
        assert steps(trace) == [3, 4, 5]
        assert len(trace.spans("FSDP::pre_forward")) == 3 * 8
        assert len(trace.spans("c10d::allreduce_")) == 3 * 8
        assert len(trace.spans("aten::addcdiv_")) == 3 * (32 + 16)  # a DTensor's update shows twice


def test_fsdp_overlap(fsdp_run):
    for trace in traces(fsdp_run):
        compute = trace.spans("example::compute")
        delays = ([25_000] * 3 + [50_000] * 3) * 3
        assert all(span["dur"] >= 0.99 * us for span, us in zip(compute, delays, strict=True))
        assert len(trace.spans("c10d::_allgather_base_")) == 3 * 6
        assert len(trace.spans("c10d::_reduce_scatter_base_")) == 3 * 3


def test_zero(zero_run):
    for trace in traces(zero_run):
        assert steps(trace) == [3, 4, 5]
        assert len(trace.spans("Optimizer.step#ZeroRedundancyOptimizer")) == 3
        assert len(trace.spans("gloo:broadcast")) == 3 * 8  # each parameter, from its owner


def test_forward_and_backward_only(no_optimizer_run):
    for trace in traces(no_optimizer_run):
        assert steps(trace) == [3, 4, 5]
        assert len(trace.spans("DistributedDataParallel.forward")) == 3
        assert trace.spans("Optimizer.step") == []


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_pipeline(pipeline_runs, schedule):
    stages = 2 if schedule in ("GPipe", "1F1B") else 4
    for rank, trace in enumerate(traces(pipeline_runs[schedule])):
        assert len(steps(trace)) == 2
        recorded = trace.metadata["pipeline"]
        assert recorded["schedule"] == f"Schedule{schedule}"
        assert (recorded["stages"], recorded["microbatches"]) == (stages, 4)
        forwards = Counter(tuple(re.findall(r"=(\d+)", s["name"])) for s in trace.spans("tracekit::pp F"))
        assert forwards == {(str(s), str(m)): 2 for s in range(rank, stages, 2) for m in range(4)}
        assert len(trace.spans("Optimizer.step#AdamW")) == 2 * (stages // 2)


def test_pipeline_on_a_mesh(mesh_run):
    for rank, trace in enumerate(traces(mesh_run, ranks=8)):
        groups = {
            group["pg_desc"]: group["ranks"] for group in trace.document["distributedInfo"]["pg_config"]
        }
        for name, bit in [("mesh_dp", 4), ("mesh_pp", 2), ("mesh_tp", 1)]:
            assert groups[name] == sorted([rank, rank ^ bit])
        assert len(trace.spans(f"tracekit::pp F stage={rank // 2 % 2}")) == 2 * 4
        assert trace.spans("FSDP::post_backward_reduce")
        assert trace.spans("_c10d_functional::all_reduce")
