"""Predictions of another configuration, against arithmetic and against the simulator run in it."""

from dataclasses import replace
from functools import cache

import pytest

import tracekit
from tests.support.places import ROOT
from tests.support.simulated import run_of
from tests.support.simulator import (
    DDP,
    FSDP,
    HSDP,
    Job,
    Model,
    Network,
    Pipeline,
    Recording,
    SlowGpu,
    simulate,
)
from tracekit.findings.finding import Basis
from tracekit.findings.price import _largest_first
from tracekit.findings.suspect import Settings, Suspect
from tracekit.replay.cost_model import costs
from tracekit.replay.rewrites.schedules import SCHEDULES

MIB = 2**20
NETWORK = Network(layer_mb=400, gb_per_s=50)
MODEL = Model(layers=4, forward_ms=4, backward_ms=8, optimizer_ms=4)


def job_of(layout, **options):
    return Job(layout, **{"model": MODEL, "network": NETWORK, "steps": 2, **options})


def piped(microbatches, schedule="1F1B", stages=3, **layout):
    """Each stage computes the batch for 120 ms forward and 240 ms backward."""
    model = Model(layers=1, forward_ms=120 / microbatches, backward_ms=240 / microbatches, optimizer_ms=0.001)
    layout = {"p2p_ms": 12 / microbatches, "tp_ms": 12 / microbatches, **layout}
    return Job(Pipeline(stages, microbatches, schedule, **layout), model, steps=1)


BUCKETS = job_of(DDP(2, bucket_mb=400))
SHARDED = job_of(FSDP(2))
ON_DEMAND = job_of(FSDP(2, prefetch=False))
ACCUMULATING = job_of(FSDP(2), accumulation=2)
UNSHARDED = FSDP(2, reshard_after_forward=False, reshard_between_microbatches=False)
IDEAL_PIPELINE = replace(piped(4, stages=4, p2p_ms=1e-4), jitter=0, overhead=0.001)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    jobs = {}

    @cache
    def run(key):
        return run_of(jobs[key], tmp_path_factory.mktemp("job"))[0]

    def of(job):
        jobs[repr(job)] = job
        return run(repr(job))

    return of


# fmt: off
PAIRS = {
    "more microbatches": (piped(3), {"microbatches": 12}, piped(12)),
    "one microbatch": (piped(3), {"microbatches": 1}, piped(1)),
    "microbatches beside tensor and data parallelism": (
        piped(2, stages=2, dp=2, tp=2), {"microbatches": 6}, piped(6, stages=2, dp=2, tp=2)),
    "a schedule, without annotations": (
        piped(3, annotated=False), {"schedule": "gpipe", "microbatches": 6}, piped(6, "GPipe")),
    "microbatches with a speed-up": (
        piped(3), {"microbatches": 6, "compute_speedup": 2}, replace(piped(6), faults=[SlowGpu(0.5)])),
    "smaller buckets": (BUCKETS, {"bucket_mb": 100}, job_of(DDP(2, bucket_mb=100))),
    "larger buckets lose": (BUCKETS, {"bucket_mb": 5000}, job_of(DDP(2, bucket_mb=5000))),
    "buckets on more nodes": (
        BUCKETS, {"bucket_mb": 800, "data_parallel": 16, "bandwidth": 20},
        job_of(DDP(16, bucket_mb=800), network=replace(NETWORK, gb_per_s=20))),
    "buckets with a faster link": (
        BUCKETS, {"bucket_mb": 800, "comm_speedup": 4},
        job_of(DDP(2, bucket_mb=800), network=replace(NETWORK, gb_per_s=200))),
    "sync once with other buckets": (
        replace(BUCKETS, accumulation=2), {"sync_once": True, "bucket_mb": 100},
        job_of(DDP(2, bucket_mb=100), accumulation=2, no_sync=True)),
    "sync once under FSDP": (ACCUMULATING, {"sync_once": True}, replace(ACCUMULATING, no_sync=True)),
    "keep unsharded": (ACCUMULATING, {"keep_unsharded": True}, replace(ACCUMULATING, layout=UNSHARDED)),
    "prefetch": (ON_DEMAND, {"prefetch": 2}, job_of(FSDP(2, ahead=2))),
    "no prefetch loses": (SHARDED, {"prefetch": 0}, ON_DEMAND),
    "more shards": (
        SHARDED, {"data_parallel": 8, "bandwidth": 50},
        job_of(FSDP(8), model=replace(MODEL, optimizer_ms=1))),
    "more replicas of shards": (
        job_of(HSDP(4, replicas=2), recording=Recording(gpus_per_host=2)), {"data_parallel": 16},
        job_of(HSDP(16, replicas=8))),
}
# fmt: on


@pytest.mark.parametrize("name", PAIRS)
def test_the_prediction_is_what_the_configuration_gives(recorded, name):
    before, change, after = PAIRS[name]
    found, truth_us = recorded(before).whatif(**change).iloc[0], simulate(after).mean_step_us
    assert found["predicted_step_us"] == pytest.approx(truth_us, rel=0.025)
    assert abs(found["measured_step_us"] / truth_us - 1) > 0.03, "the pair must differ to show anything"
    assert found["predicted_low_us"] < truth_us < found["predicted_high_us"]
    assert found["reliable"]
    assert found["assumptions"]


@pytest.mark.parametrize(
    ("job", "own"),
    [
        (piped(3), {"microbatches": 3, "schedule": "1F1B"}),
        (BUCKETS, {"bucket_mb": 400, "data_parallel": 2, "bandwidth": 50}),
        (SHARDED, {"prefetch": 1, "data_parallel": 2}),
        (ON_DEMAND, {"prefetch": 0}),
    ],
)
def test_a_runs_own_configuration_gives_its_step(recorded, job, own):
    found = recorded(job).whatif(**own).iloc[0]
    assert found["predicted_step_us"] == pytest.approx(found["measured_step_us"], rel=0.01)


@pytest.mark.parametrize(
    ("sample", "own"),
    [
        ("ddp_slow_rank", {"bucket_mb": 25, "data_parallel": 4}),
        ("fsdp_overlap", {"prefetch": 1, "data_parallel": 2}),
        ("dispatch_bound", {"bucket_mb": 25}),  # eight DDP modules, which share their group with FSDP
    ],
)
def test_real_gloo_runs_own_configuration_gives_their_step(sample, own):
    found = tracekit.load(ROOT / "sample_traces" / sample).whatif(**own).iloc[0]
    assert found["predicted_step_us"] == pytest.approx(found["measured_step_us"], rel=0.01)
    assert found["cut_edges"] == 0


def test_real_pipelines_own_configuration_gives_their_step(pipeline_runs):
    for name, folder in pipeline_runs.items():
        found = tracekit.load(folder).whatif(schedule=name).iloc[0]
        assert found["predicted_step_us"] == pytest.approx(found["replayed_step_us"], rel=0.01), name


@pytest.mark.parametrize(
    ("schedule", "bubble_ms"),
    # The bubble is (ranks - 1) * (forward + backward) of one pass, and a pass is half as long if interleaved.
    [("GPipe", 3 * 45), ("1F1B", 3 * 45), ("Interleaved1F1B", 3 * 22.5), ("LoopedBFS", 3 * 22.5)],
)
def test_each_schedule_has_its_textbook_bubble(recorded, schedule, bubble_ms):
    found = recorded(IDEAL_PIPELINE).whatif(schedule=schedule, microbatches=8).iloc[0]
    assert found["predicted_step_us"] == pytest.approx(1000 * (360 + bubble_ms), rel=0.002)


def test_a_split_backward_leaves_a_third_of_the_bubble(recorded):
    found = recorded(IDEAL_PIPELINE).whatif(schedule="InterleavedZeroBubble", microbatches=8).iloc[0]
    assert found["predicted_step_us"] == pytest.approx(1000 * (360 + 3 * 7.5), rel=0.002)


def test_even_work_gives_each_microbatch_the_mean(recorded):
    """In both jobs, a step then takes what its mean rank computes, and the rest as in an even job."""
    for even in (job_of(DDP(4), network=None, accumulation=2), piped(4, stages=2, dp=2)):
        uneven, base = replace(even, unevenness=0.3), simulate(even)
        compute_us = [step.compute_us for rank in simulate(uneven).steps for step in rank]
        load = sum(compute_us) / sum(step.compute_us for rank in base.steps for step in rank)
        truth_us = simulate(replace(even, faults=[SlowGpu(load)])).mean_step_us
        found = recorded(uneven).whatif(even_work=True).iloc[0]
        assert found["predicted_step_us"] == pytest.approx(truth_us, rel=0.02)
        assert found["saving_us"] > 0.05 * truth_us


def test_more_ranks_wait_for_a_slower_slowest(recorded):
    """The largest of 4 normal variables is 1.03 deviations above the mean, and that of 64 is 2.34."""
    model = Model(layers=1, forward_ms=40, backward_ms=60, kernels=1, optimizer_ms=0.01)
    job = Job(DDP(4, comm_ms=0.01), model, steps=30, unevenness=0.05, recording=Recording(gpus_per_host=2))
    found = recorded(job).whatif(data_parallel=64).iloc[0]
    assert -found["saving_us"] == pytest.approx((2.34 - 1.03) * 5000, rel=0.2)
    assert found["scaling_efficiency"] == pytest.approx(
        found["replayed_step_us"] / found["predicted_step_us"]
    )
    assert found["throughput_ratio"] == pytest.approx(16 * found["scaling_efficiency"])


def test_latency_and_bandwidth_are_fitted_to_the_runs_collectives(recorded):
    """Buckets of 3.5, 3.5 and 1 MiB, on a link whose latency is half of the last one's time."""
    network = Network(layer_mb=2, gb_per_s=10, hop_us=50, launch_us=0)
    fitted = costs(recorded(job_of(DDP(2, bucket_mb=3.5), network=network, jitter=0))._job)
    assert fitted.hop_ns == pytest.approx(50_000, rel=0.01)
    assert fitted.ns_per_byte == pytest.approx(1 / 10, rel=0.01)


def test_the_range_widens_with_the_distance(recorded):
    def widths(job, name, values, **others):
        found = (recorded(job).whatif(**{name: value}, **others).iloc[0] for value in values)
        return [row["predicted_high_us"] - row["predicted_low_us"] for row in found]

    for found in (
        widths(piped(3), "microbatches", [3, 6, 12, 48]),
        widths(BUCKETS, "data_parallel", [2, 8, 64, 512], bandwidth=50),
    ):
        assert found == sorted(set(found))


def test_what_a_change_costs_in_memory(recorded):
    run = recorded(ACCUMULATING)
    assert run.whatif(keep_unsharded=True)["extra_memory_bytes"][0] == 4 * 400 * MIB
    assert run.whatif(sync_once=True, prefetch=3)["extra_memory_bytes"][0] == (4 + 2) * 400 * MIB
    assert (
        "25% of the batch at once, in place of 100%"
        in recorded(piped(3)).whatif(microbatches=12)["memory"][0]
    )


def test_with_no_option_the_best_value_of_each_setting_is_shown(recorded):
    def settings(job):
        return set(recorded(job).whatif()["change"])

    assert {"--microbatches 12", "--schedule InterleavedZeroBubble"} < settings(piped(3))
    assert {"--sync-once", "--keep-unsharded", "--prefetch 2"} < settings(ACCUMULATING)
    assert not any("--prefetch" in change or "--sync-once" in change for change in settings(BUCKETS))


@pytest.mark.parametrize(
    ("job", "change", "words"),
    [
        (BUCKETS, {"microbatches": 8}, "for a pipeline"),
        (BUCKETS, {"sync_once": True}, "nothing to leave out"),
        (BUCKETS, {"prefetch": 1}, "for FSDP"),
        (BUCKETS, {"keep_unsharded": True}, "for FSDP"),
        (BUCKETS, {"data_parallel": 64}, "between nodes.*--bandwidth"),
        (BUCKETS, {"data_parallel": 0}, "whole number from 1"),
        (BUCKETS, {"bandwidth": float("nan")}, "give a number"),
        (SHARDED, {"bucket_mb": 25}, "DistributedDataParallel"),
        (piped(3), {"data_parallel": 2}, "at least two data-parallel ranks"),
        (piped(3), {"schedule": "DualPipe"}, ", ".join(SCHEDULES)),
        (piped(3), {"schedule": "Interleaved1F1B", "microbatches": 7}, "multiple of 3"),
        (replace(piped(3), recording=Recording(ranks=[0, 1])), {"microbatches": 6}, "every pipeline stage"),
        (PAIRS["more replicas of shards"][0], {"data_parallel": 7}, "multiple of 2"),
    ],
)
def test_an_option_that_does_not_apply_says_why(recorded, job, change, words):
    with pytest.raises(tracekit.TracekitError, match=words):
        recorded(job).whatif(**change)


SMALL_BUCKETS = job_of(
    DDP(2, bucket_mb=0.25), model=Model(9, 0.2, 0.4, kernels=5), network=Network(0.625, 50, hop_us=100)
)


@pytest.mark.parametrize(
    ("job", "kind", "advice", "advised"),
    [
        (piped(3), "pipeline_bubble", "12 microbatches (now 3)", piped(12)),
        (job_of(DDP(2, bucket_mb=5000)), "exposed_comm", "bucket_cap_mb=25", job_of(DDP(2, bucket_mb=25))),
        (
            SMALL_BUCKETS,
            "small_collectives",
            "bucket_cap_mb=1`",
            replace(SMALL_BUCKETS, layout=DDP(2, bucket_mb=1)),
        ),
        (ACCUMULATING, "redundant_comm", "set_requires_gradient_sync", replace(ACCUMULATING, no_sync=True)),
    ],
)
def test_a_finding_saves_what_its_advice_gives(recorded, job, kind, advice, advised):
    findings = recorded(job).findings()
    found = findings[(findings["kind"] == kind) & findings["advice"].str.contains(advice, regex=False)]
    assert len(found), findings[["kind", "advice"]].to_numpy()
    assert found["saving_basis"].iloc[0] == "replay"
    gain_us = simulate(job).mean_step_us - simulate(advised).mean_step_us
    assert found["saving_us"].iloc[0] == pytest.approx(gain_us, rel=0.1)


def test_a_ceiling_stays_behind_a_setting_for_a_larger_fault():
    def row(kind, basis, saving_ns, bound_ns, settings=None):
        prices = {"basis": Basis(basis), "saving_ns": saving_ns, "bound_ns": bound_ns, "settings": settings}
        return Suspect(kind, [0], "", "", "", **prices)

    rows = [
        row("a", "bound", 80, 80),
        row("b", "replay", 60, 200, Settings([], "")),
        row("c", "bound", 300, 300),
    ]
    rows.append(row("d", "replay", 70, 70))
    assert [one.kind for one in _largest_first(rows)] == ["c", "d", "b", "a"]
