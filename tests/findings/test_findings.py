"""Injected faults. benchmarks/faults.py holds the full set, with real runs."""

import pytest

import tracekit
from tests.support import simulator as sim
from tests.support.collected import SLOW_MS, SLOW_RANK
from tests.support.handmade import Handmade, load
from tests.support.raw import RawTrace
from tests.support.simulated import run_of
from tests.support.simulator import DDP, FSDP, HSDP, TP, Job, Model, Pipeline
from tracekit.report.overview import verdict

QUICK = Model(layers=6, forward_ms=0.4, backward_ms=0.8, kernels=8, optimizer_ms=0.5)
STAGE = Model(layers=1, forward_ms=6, backward_ms=12)
CASES = [
    (Job(DDP(), faults=[sim.SlowHost(40, ranks=[2])]), "straggler", "host_bound", [2], 40),
    (Job(DDP(), faults=[sim.SlowHost(50, rotate=True, ranks=range(4))]), "straggler", "host_bound", None, 50),
    (Job(DDP(), faults=[sim.SlowLoader(40, ranks=[1])]), "straggler", "data_loading", [1], 40),
    (Job(FSDP(), faults=[sim.GcPause(45, ranks=[3])]), "straggler", "gc_pause", [3], 45),
    (Job(DDP(), faults=[sim.SlowGpu(1.2, ranks=[1])]), "straggler", "slow_kernel", [1], 45.6),
    (Job(DDP(), faults=[sim.SlowGpu(1.2, ranks=[0, 1, 3])]), "straggler", "slow_kernel", [0, 1, 3], 45.6),
    (Job(DDP(), faults=[sim.SlowHost(100)]), "host_bound", "host_bound", None, 100),
    (Job(DDP(), faults=[sim.SlowLoader(40)]), "data_loading", "data_loading", None, 40),
    (Job(DDP(), faults=[sim.GcPause(30)]), "gc_pause", "gc_pause", None, 30),
    (Job(DDP(), faults=[sim.Checkpoint(200)]), "checkpoint", "checkpoint", None, 100),
    (Job(DDP(2, 0.2), QUICK, [sim.HostBound(300)]), "host_bound", "host_bound", None, None),
    (
        Job(DDP(2, 0.2), QUICK, [sim.TinyCollectives(200)]),
        "small_collectives",
        "small_collectives",
        None,
        None,
    ),
    (Job(DDP(2, 0.2), QUICK, [sim.ItemInLoop()]), "host_sync", "host_sync", None, None),
    (Job(HSDP(), faults=[sim.SlowLink(3, "shard", ranks=[5])]), "slow_link", "slow_link", [4, 5, 6, 7], None),
    (Job(Pipeline(2, 8), STAGE, [sim.SlowStage(1, 2)]), "stage_imbalance", "stage_imbalance", [1], None),
    (Job(Pipeline(4, 4), STAGE), "pipeline_bubble", "pipeline_bubble", None, 3 * 18 * (1 - 4 / 16)),
]


@pytest.mark.parametrize(
    ("job", "kind", "cause", "ranks", "saving_ms"), CASES, ids=[f"{c[1]}-{c[2]}" for c in CASES]
)
def test_the_top_finding_is_the_injected_fault(tmp_path, job, kind, cause, ranks, saving_ms):
    top = run_of(job, tmp_path)[0].findings().iloc[0]
    assert (top["kind"], top["cause"]) == (kind, cause)
    assert sorted(top["ranks"]) == (ranks or list(range(job.layout.ranks)))
    assert ("changes from step to step" in top["title"]) is any(
        getattr(f, "rotate", False) for f in job.faults
    )
    if saving_ms:
        assert top["saving_us"] == pytest.approx(1000 * saving_ms, rel=0.05)


@pytest.mark.parametrize("layout", [DDP(), FSDP(), TP()], ids=repr)
def test_a_healthy_run_is_called_healthy(tmp_path, layout):
    assert "Nothing above 3%" in verdict(run_of(Job(layout, jitter=0.01), tmp_path)[0])


def test_waits_without_a_clear_culprit_are_not_passed_over(tmp_path):
    """On shared cores, a tenth more compute is within chance."""
    ranks = [Handmade(rank, 2, "gloo").steps(0, 100_000) for rank in (0, 1)]
    for trace, done in zip(ranks, (89_000, 99_000), strict=True):
        trace.op("aten::mm", 0, done).op("c10d::allreduce_", done, done + 10)
        trace.span("gloo:all_reduce", done + 10, 99_900, tid=9)
    assert "Nothing above 3% of the step is worth fixing. Ranks wait for each other for 5%" in verdict(
        load(tmp_path, *ranks)
    )


@pytest.mark.parametrize(
    ("loading", "found", "explained"), [(2, False, False), (5, False, True), (9, True, False)]
)
def test_on_the_cpu_a_loader_must_cost_more_and_the_all_clear_says_so(tmp_path, loading, found, explained):
    trace = Handmade(backend="gloo").steps(0, 100_000).op("aten::mm", 1000 * loading, 100_000)
    trace.span("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 1000 * loading)
    run = load(tmp_path, trace)
    assert ("data_loading" in set(run.findings()["kind"])) is found
    assert ("pays only above 7%" in verdict(run)) is explained


def test_an_all_clear_says_how_few_steps_have_whole_records(tmp_path):
    trace = Handmade().steps(*range(0, 50_000, 10_000))
    for at in range(0, 40_000, 10_000):
        trace.kernel(at, at + 10, at + 9990)
        if at:
            trace.events.pop()  # the kernel; its launch remains
        trace.call("cudaDeviceSynchronize", at + 20, at + 9995)
    text = verdict(load(tmp_path, trace))
    assert "rests on only 1 of 4 steps" in text and "worth fixing" not in text


@pytest.mark.parametrize("ranks", [[3], range(4)])
def test_a_single_save_is_called_so_and_saves_its_share_of_the_mean(tmp_path, ranks):
    job = Job(FSDP(), steps=4, faults=[sim.Checkpoint(1500, every=3, ranks=ranks)])
    top = run_of(job, tmp_path)[0].findings().iloc[0]
    assert "This happened once, in step 3" in top["title"]
    assert top["saving_us"] == pytest.approx(1_500_000 / 4, rel=0.02)


def test_a_symptom_gives_way_to_its_cause(tmp_path):
    run, _ = run_of(Job(DDP(), faults=[sim.SlowLoader(80, ranks=[1])]), tmp_path)
    assert run.findings()["kind"].tolist() == ["straggler"]


def test_kernels_lost_on_one_rank_give_a_warning_and_no_false_finding(tmp_path):
    run, _ = run_of(Job(DDP(), faults=[sim.LostKernels(0.1, 1.0, ranks=[1])]), tmp_path)
    assert {"missing_device_events", "files_left_out"} <= set(run.warnings()["code"])
    assert set(run.findings()["kind"]) <= {"exposed_comm"}
    assert run.whatif()["bound"].all()


def test_lost_kernels_give_a_warning_and_no_finding(tmp_path):
    run, _ = run_of(Job(DDP(), faults=[sim.LostKernels(0.1, 1.0)]), tmp_path)
    assert "missing_device_events" in set(run.warnings()["code"])
    assert run.findings().empty
    with pytest.raises(tracekit.TracekitError, match="cannot be replayed"):
        run.whatif()


def test_a_save_in_the_last_step_is_not_spread_over_the_ranks(tmp_path):
    top = (
        run_of(Job(DDP(8), faults=[sim.Checkpoint(300, every=5, ranks=[0])], warmup=2), tmp_path)[0]
        .findings()
        .iloc[0]
    )
    assert (top["cause"], top["ranks"]) == ("checkpoint", [0])
    assert top["saving_us"] == pytest.approx(300_000 / 4, rel=0.02)


def test_a_file_that_is_cut_off_is_not_accused(tmp_path):
    job = Job(DDP(), faults=[sim.SlowHost(60, ranks=[2])], recording=sim.Recording(gzip=False))
    cut = sim.simulate(job, tmp_path).files[1]
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    run = tracekit.load(tmp_path)
    assert {"truncated", "files_left_out"} <= set(run.warnings()["code"])
    assert run.findings()["ranks"][0] == [2]
    assert "cannot tell" in verdict(tracekit.load(cut))


def test_a_wait_for_a_missing_rank_is_not_called_transfer(tmp_path):
    job = Job(DDP(), faults=[sim.SlowHost(200, ranks=[3])], recording=sim.Recording(ranks=[0]))
    top = run_of(job, tmp_path)[0].findings().iloc[0]
    assert "or waits for a peer" in top["title"]
    assert (top["saving_basis"], top["advice"][:16]) == ("bound", "Record all ranks")


def test_two_faults_that_hide_each_other(tmp_path):
    """Rank 0's host and rank 1's loader each take as long as the other."""
    ranks = [Handmade(rank, 2).steps(0, 1000).op("aten::mm", 900, 910) for rank in (0, 1)]
    ranks[0].op("aten::index", 0, 900)
    ranks[1].span("data_load", 0, 900)
    run = load(tmp_path, *(trace.all_reduce(900, 905, 915).kernel(905, 915, 1000) for trace in ranks))
    (top,) = run.findings().to_dict("records")
    assert "needs a second fix" in top["evidence"]
    assert top["saving_us"] == pytest.approx(900, abs=10)


def test_a_gpu_shared_with_others(tmp_path):
    trace = Handmade().steps(0, 100)
    for index in range(10):
        trace.kernel(10 * index, 2000 + 3000 * index, 3000 + 3000 * index)
    top = load(tmp_path, trace).findings().iloc[0]
    assert (top["kind"], top["saving_basis"]) == ("device_gaps", "bound")
    assert "shares the GPU" in top["advice"]


def test_an_indexing_kernel_that_takes_the_step(tmp_path):
    trace = (
        Handmade().steps(0, 100).op("aten::_index_put_impl_", 0, 10).kernel(0, 5, 30_005, "indexing_backward")
    )
    top = load(tmp_path, trace.kernel(20, 30_005, 90_000)).findings().iloc[0]
    assert (top["kind"], top["saving_basis"]) == ("slow_kernel", "bound")
    assert top["saving_us"] == pytest.approx(30_000, rel=0.01)


@pytest.mark.parametrize(
    ("operator", "advised", "not_advised"),
    [
        ("aten::add_", ["fused=True", "foreach=True"], []),
        ("aten::_foreach_add_", ["fused=True"], ["foreach=True"]),
        ("aten::_fused_adam_", ["already fused"], ["fused=True", "foreach=True"]),
    ],
)
def test_advice_never_names_what_is_already_on(tmp_path, operator, advised, not_advised):
    trace = Handmade().steps(0, 1000).span("Optimizer.step#Adam.step", 0, 1000).op(operator, 0, 900)
    advice = load(tmp_path, trace.kernel(890, 900, 1000)).findings()["advice"][0]
    assert [words for words in advised + not_advised if words in advice] == advised


def test_a_real_slow_rank(slow_rank_run):
    run = tracekit.load(slow_rank_run)
    top = run.findings().query("kind != 'cpu_contention'").iloc[0]  # which a busy machine truly adds
    assert (top["kind"], top["cause"], top["ranks"][0]) == ("straggler", "host_bound", SLOW_RANK)
    assert "`augment_batch`" in top["title"]
    # On busy cores gloo may close its last span some milliseconds into the stall, which is then its time.
    slept = RawTrace(next(slow_rank_run.rglob(f"rank{SLOW_RANK}_*"))).spans("augment_batch")
    (stall_us,) = run.host_sites().query("site == 'augment_batch'")["host_us"]
    assert 0.75 * 1000 * SLOW_MS < stall_us <= max(span["dur"] for span in slept)
