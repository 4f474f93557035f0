import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracekit
from tests.support import simulator as sim
from tests.support.handmade import AUTOGRAD, Handmade, load, rows
from tests.support.places import SAMPLES
from tests.support.sampled import at, sampled
from tests.support.simulated import run_of
from tests.support.training import training
from tracekit.job.account.cells import cells
from tracekit.job.counted_steps import job_steps
from tracekit.loaded import job_of
from tracekit.model.terms import Cause
from tracekit.replay.cells import label_cells, scaled_cells
from tracekit.report.terminal import report_text
from tracekit.summary.attribution import NO_OPERATOR

jobs = st.builds(
    sim.Job,
    layout=st.sampled_from([sim.DDP(2, 2), sim.FSDP(2, 2), sim.TP(2), sim.Pipeline(2, 2)]),
    model=st.just(sim.Model(layers=2, forward_ms=2, backward_ms=4)),
    faults=st.lists(
        st.sampled_from([sim.SlowHost(9, ranks=[1]), sim.SlowGpu(2, ranks=[0]), sim.ItemInLoop(3)]),
        max_size=2,
    ),
    steps=st.just(2),
    sync_each_step=st.booleans(),
    jitter=st.just(0.1),
    seed=st.integers(0, 99),
)


def assert_views_agree(run):
    job = job_of(run)
    account, ledger, ranks = cells(job), run.ledger(), len(job.ranks)
    by_step = account.groupby("step_index")["time_ns"].sum()
    assert by_step.tolist() == job_steps(job)["duration_ns"].tolist()
    assert (account["time_ns"] >= 0).all()

    def close(value):
        return pytest.approx(value, abs=0.01)

    assert run.phases()["time_us"].sum() == close(ledger["step_us"].sum())
    idle_us = (ledger["host_dispatch_us"] + ledger["data_loading_us"]).sum()
    flame = run.flame().query("depth == 0")
    for table in (run.dispatch(), run.host_sites()):
        assert table["exposed_us"].sum() == close(idle_us)
        # The flame graph leaves out calls under 0.1%.
        assert flame["host_us"].sum() == pytest.approx(table["host_us"].sum(), rel=0.01)

    # These two tables go back to the kernels and the events, so they check the cells.
    work_us = run.kernels().query("`class` != 'communication'")["per_step_us"].sum()
    assert run.operators()["total_us"].sum() == close(work_us)
    work = account[account["cause"].isin((Cause.COMPUTE, Cause.MEMORY))]
    weight = job_steps(job)["weight"].to_numpy()[work["step_index"]]
    by_operator = (
        (work["work_ns"] * weight / ranks / 1000).groupby(work["operator"].replace("", NO_OPERATOR)).sum()
    )
    shown = run.operators().query("total_us > 0").groupby("operator")["total_us"].sum()
    assert shown.to_dict() == close(by_operator[by_operator > 0].to_dict())
    assert work["work_ns"] @ weight / ranks / 1000 == close(work_us)
    in_graph_ns = np.bincount(label_cells(run._replay) + 1, run._replay.graph.label_ns, len(account) + 1)[1:]
    assert in_graph_ns[work.index].tolist() == work["work_ns"].tolist()


@settings(max_examples=6)
@given(jobs)
def test_the_views_of_a_simulated_job_add_up_to_the_same_totals(tmp_path_factory, job):
    assert_views_agree(run_of(job, tmp_path_factory.mktemp("job"))[0])


def with_backward(on_gpu, *samples):
    """Lines 5 and 6 call an operator each, and line 9 calls `backward()`."""
    stacks = [(50, at(1, 5)), (150, at(1, 6)), (350, at(1, 9)), *samples]
    trace = Handmade(backend="nccl" if on_gpu else "gloo", tracekit={"samples": sampled(*stacks)})
    trace.steps(0, 1000)
    trace.op("aten::slice", 0, 100, **{"Sequence number": 1})
    trace.op("aten::relu", 110, 200, **{"Sequence number": 2})
    trace.backward("ReluBackward0", 300, 400, 2).op("aten::threshold_backward", 310, 390, AUTOGRAD)
    trace.backward("SliceBackward0", 500, 900, 1).op("aten::slice_backward", 510, 810, AUTOGRAD)
    if on_gpu:
        trace.kernel(1, 10, 110).kernel(111, 120, 210)
        trace.kernel(311, 320, 400, tid=AUTOGRAD).kernel(511, 520, 820, tid=AUTOGRAD)
    return trace


@pytest.mark.parametrize("on_gpu", [False, True])
def test_backward_work_belongs_to_the_line_of_its_forward_operator(tmp_path, on_gpu):
    run = load(tmp_path, with_backward(on_gpu, (600, at(1, 9))))
    assert rows(run.source_lines(), "source", "operator", "device_us", "backward_us") == [
        ("train.py(5): train", "aten::slice", 100, 300),
        ("train.py(6): train", "aten::relu", 90, 80),
    ]
    assert_views_agree(run)


def test_the_work_of_a_hook_belongs_to_the_hooks_own_line(tmp_path):
    run = load(tmp_path, with_backward(False, (600, at(1, 9, 30))))
    assert rows(run.source_lines(), "source", "total_us")[0] == ("train.py(30): train", 300)


def test_removing_the_cells_of_a_line_saves_their_time(tmp_path):
    run = load(tmp_path, with_backward(False, (600, at(1, 9))))
    account = cells(job_of(run))
    sliced = account[(account["operator"] == "aten::slice") & (account["cause"] == Cause.COMPUTE)]
    assert run._replay.run(scaled_cells(run._replay, sliced, 0.25)).step_ns == 1_000_000 - 300_000


def test_a_cell_has_the_flops_and_input_bytes_of_its_operator(tmp_path):
    account = cells(job_of(load(tmp_path, training()))).query("step_index == 0 and operator == 'aten::mm'")
    sums = account.groupby("backward")[["flops", "bytes"]].sum().to_numpy()
    assert np.allclose(sums, [[2 * 1000**3, 2 * 2 * 1000**2]] * 2)


def test_time_goes_to_the_kernel_that_still_runs_when_a_later_one_has_ended(tmp_path):
    trace = Handmade().steps(0, 1000).kernel(1, 10, 900, "long").kernel(20, 100, 200, "short", stream=8)
    times = cells(job_of(load(tmp_path, trace))).groupby("kernel")["time_ns"].sum()
    assert (times["long"], times["short"]) == (790_000, 100_000)


def test_a_sleep_between_backward_and_the_optimizer_is_in_neither(tmp_path):
    trace = Handmade(backend="gloo").steps(0, 252_000).backward("MmBackward0", 0, 1000, 1)
    trace.op("aten::_foreach_norm", 1000, 1200).span("Optimizer.step#SGD.step", 251_200, 252_000)
    phases = dict(rows(load(tmp_path, trace).phases(), "phase", "time_us"))
    assert phases == {"backward": 1000, "optimizer": 1000, "other": 250_000}


def test_the_table_under_the_verdict_has_the_operator_that_the_verdict_names(tmp_path):
    trace = Handmade(backend="gloo").steps(0, 1000).op("aten::linear", 0, 900).op("aten::addmm", 10, 890)
    run = load(tmp_path, trace.op("aten::relu", 900, 1000))
    assert "aten::linear" in run.verdict
    assert "aten::linear" in report_text(run, []).partition("Top operators")[2]


def test_collectives_that_run_at_once_add_up_to_the_exposed_time_in_a_diff():
    run = tracekit.load(SAMPLES / "zero")
    ledger = run.ledger().mean()
    exposed_us = ledger["comm_transfer_us"] + ledger["comm_wait_us"]
    assert run.communication()["exposed_us"].sum() > 1.1 * exposed_us  # which counts that time for each
    compared = tracekit.compare(run, run).table("collectives")
    assert compared["before_us"].sum() == pytest.approx(exposed_us, rel=1e-3)
