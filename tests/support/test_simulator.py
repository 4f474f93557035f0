"""The simulator judges the analyses, so it is itself held to arithmetic, and its files to their form."""

import gzip
import json
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import pytest

from tests.support import simulator as sim

SMALL = sim.Model(layers=1, forward_ms=10, backward_ms=20, optimizer_ms=1)
DDP_MS = 75 + 150 + 10 + 3  # forward, backward, the last bucket, the optimizer


def ideal(layout=None, *faults, **options):
    return sim.Job(layout or sim.DDP(), faults=faults, jitter=0, overhead=0.001, **options)


def ms(value):
    return pytest.approx(value * 1000, abs=20)


def events(path, category):
    return [
        e for e in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if e.get("cat") == category
    ]


def collectives(path):
    return [kernel for kernel in events(path, "kernel") if kernel["name"].startswith("nccl")]


def end(event):
    return event["ts"] + event["dur"]


@pytest.mark.parametrize(
    ("layout", "forward", "backward"),
    [
        (sim.FSDP(), (85, 10), (170, 20)),
        (sim.FSDP(prefetch=False), (85, 10), (210, 60)),
        (sim.FSDP(series=True), (105, 30), (210, 60)),
        (sim.FSDP(reshard_after_forward=False), (85, 10), (160, 10)),
        (sim.HSDP(), (85, 10), (174, 24)),
        (sim.DDP(), (75, 0), (160, 10)),
        (sim.DDP(comm_ms=60), (75, 0), (230, 80)),
        (sim.DDP(ranks=1), (75, 0), (150, 0)),
        (sim.TP(comm_ms=2), (81, 6), (156, 6)),
    ],
)
def test_span_and_exposed_time_of_each_phase(layout, forward, backward):
    for steps in sim.simulate(ideal(layout)).steps:
        for step in steps:
            for name, (span, exposed) in [("forward", forward), ("backward", backward)]:
                assert (step.phases[name].span_us, step.phases[name].exposed_comm_us) == (
                    ms(span),
                    ms(exposed),
                )
            assert step.duration_us == ms(forward[0] + backward[0] + 3)


def test_ordinary_overheads_stay_small():
    assert 258_000 < sim.simulate(sim.Job(sim.FSDP())).mean_step_us < 260_000


def test_post_optim_event_hides_the_first_gather():
    layout = sim.FSDP(prelude_ms=20)
    assert sim.simulate(ideal(layout)).mean_step_us == ms(20 + 258)
    assert sim.simulate(ideal(replace(layout, post_optim_event=True))).mean_step_us == ms(20 + 248)


@pytest.mark.parametrize("schedule", ["GPipe", "1F1B"])
@pytest.mark.parametrize(("stages", "microbatches"), [(2, 4), (4, 8), (4, 2), (3, 1)])
def test_pipeline_bubble_is_the_textbook_one(schedule, stages, microbatches):
    truth = sim.simulate(ideal(sim.Pipeline(stages, microbatches, schedule, p2p_ms=0), model=SMALL))
    assert truth.mean_step_us == ms((microbatches + stages - 1) * 30 + 1)
    assert [steps[0].compute_us for steps in truth.steps] == [ms(microbatches * 30 + 1)] * stages


def test_slowest_stage_paces_gpipe():
    job = ideal(sim.Pipeline(4, 8, "GPipe", p2p_ms=0), sim.SlowStage(3, 1.5), model=SMALL)
    assert sim.simulate(job).mean_step_us == ms(3 * 30 + 8 * 45 + 1)


def test_three_dimensions():
    layout = sim.Pipeline(2, 4, dp=3, tp=2, p2p_ms=0, dp_ms=2, tp_ms=0.5)
    assert sim.simulate(ideal(layout, model=SMALL)).mean_step_us == ms(5 * 31 + 2 + 1)
    groups = {dimension: list(group.ranks) for dimension, group in layout.groups(9).items()}
    assert groups == {"world": list(range(12)), "pp": [3, 9], "dp": [7, 9, 11], "tp": [8, 9]}
    named = {(group.name, group.ranks) for rank in range(12) for group in layout.groups(rank).values()}
    assert len(named) == len(dict(named)) == 1 + 6 + 4 + 6


@pytest.mark.parametrize(
    ("fault", "cost"),
    [
        (sim.SlowHost(40, ranks=[2]), 40),
        (sim.SlowHost(40, rotate=True), 40),
        (sim.SlowHost(40, "forward", ranks=[2]), 40 - 25),  # one layer is already queued
        (sim.SlowHost(100, "backward", ranks=[2]), 0),  # forward and one layer are: 125 ms
        (sim.SlowHost(160, "backward", ranks=[2]), 160 - 125),
        (sim.SlowLoader(30), 30),
        (sim.GcPause(80, every=4, ranks=[1]), 80 / 4),
        (sim.Checkpoint(100, every=2), 100 / 2),
        (sim.SlowGpu(1.25, ranks=[0]), 228 / 4),
        (sim.SlowGpu(2, "flash_bwd", ranks=[0]), 150 / 4),
        (sim.SlowLink(3, "world"), 20),
        (sim.HostBound(20_000), 24 * 20 + 12.5 - 225),  # the last kernel follows the last launch
        (sim.LostKernels(), 0),
    ],
)
def test_cost_of_a_fault(fault, cost):
    assert sim.simulate(ideal(sim.DDP(), fault)).mean_step_us == ms(DDP_MS + cost)


def test_peers_wait_for_a_straggler():
    truth = sim.simulate(ideal(sim.TP(), sim.SlowHost(40, ranks=[2])))
    assert [steps[0].wait_us for steps in truth.steps] == [ms(40), ms(40), ms(0), ms(40)]
    assert [steps[0].transfer_us for steps in truth.steps] == [ms(6 * 0.5)] * 4


def test_rotating_straggler_takes_turns():
    truth = sim.simulate(ideal(sim.TP(), sim.SlowHost(40, rotate=True, ranks=[0, 3])))
    assert [min(range(4), key=lambda rank: truth.steps[rank][i].wait_us) for i in range(4)] == [3, 0, 3, 0]


def test_slow_link_touches_one_group():
    truth = sim.simulate(ideal(sim.HSDP(), sim.SlowLink(2, "shard", ranks=[5])))
    assert [steps[0].transfer_us for steps in truth.steps] == [ms(90 + 12)] * 4 + [ms(180 + 12)] * 4


def test_tiny_collectives_cost_their_latency():
    plain, tiny = (sim.simulate(sim.Job(faults=f, jitter=0)) for f in ([], [sim.TinyCollectives(400)]))
    assert tiny.steps[0][0].collectives == 403
    assert tiny.mean_step_us - plain.mean_step_us == pytest.approx(400 * 25, rel=0.1)


def test_item_drains_the_queue(tmp_path):
    (path,) = sim.simulate(sim.Job(sim.DDP(1), faults=[sim.ItemInLoop()], steps=1), tmp_path).files
    syncs = [call for call in events(path, "cuda_runtime") if call["name"] == "cudaStreamSynchronize"]
    assert [sync["dur"] for sync in syncs[:-1]] == [pytest.approx(6250, rel=0.03)] * 12


def test_full_queue_holds_the_host_back(tmp_path):
    job = ideal(sim.DDP(2), sync_each_step=False, launch_queue=8)
    truth = sim.simulate(job, tmp_path)
    assert truth.mean_step_us == ms(DDP_MS)
    path = truth.files[0]
    calls = {call["args"]["correlation"]: call for call in events(path, "cuda_runtime")}
    work = sorted(events(path, "kernel") + events(path, "gpu_memcpy"), key=lambda e: e["args"]["correlation"])
    assert work[0]["args"]["correlation"] not in calls  # left over from before the recording
    for earlier, later in zip(work, work[8:], strict=False):
        assert end(calls[later["args"]["correlation"]]) >= end(earlier)
    assert sum(stall["dur"] for stall in events(path, "overhead")) > 3 * DDP_MS * 1000


@pytest.mark.parametrize("layout", [sim.DDP(2), sim.HSDP(4), sim.TP(2), sim.Pipeline(2, 3, dp=2, tp=2)])
def test_files_are_causal_and_agree_with_the_truth(layout, tmp_path):
    truth = sim.simulate(sim.Job(layout, steps=2, recording=sim.Recording(sync_events=True)), tmp_path)
    meetings = defaultdict(list)
    for path, steps in zip(truth.files, truth.steps, strict=True):
        calls = {call["args"]["correlation"]: call for call in events(path, "cuda_runtime")}
        streams = defaultdict(list)
        for kernel in events(path, "kernel"):
            assert kernel["ts"] > calls[kernel["args"]["correlation"]]["ts"]
            streams[kernel["tid"]].append(kernel)
        assert all(end(a) <= b["ts"] for stream in streams.values() for a, b in pairwise(stream))
        waits = [sync for sync in events(path, "cuda_sync") if sync["name"] == "Stream Wait Event"]
        assert {calls[w["args"]["wait_on_cuda_event_record_corr_id"]]["name"] for w in waits} == {
            "cudaEventRecord"
        }
        markers = [
            span for span in events(path, "user_annotation") if span["name"].startswith("ProfilerStep")
        ]
        assert [m["dur"] for m in markers] == [pytest.approx(step.duration_us, abs=5) for step in steps]
        assert len(collectives(path)) == sum(step.collectives for step in steps)
        for kernel in collectives(path):
            if "SendRecv" not in kernel["name"]:
                meetings[kernel["args"]["Process Group Name"], kernel["args"]["Seq"]].append(kernel)
    for kernels in meetings.values():
        assert len(kernels) == kernels[0]["args"]["Group size"]
        assert max(map(end, kernels)) - min(map(end, kernels)) <= 10
        assert max(kernel["ts"] for kernel in kernels) < min(map(end, kernels))


def test_message_sizes_give_100_gb_per_second(tmp_path):
    for kernel in collectives(sim.simulate(ideal(sim.HSDP(), steps=1), tmp_path).files[0]):
        args, size = kernel["args"], kernel["args"]["Group size"]
        factor = (size - 1) / size * (2 if args["Collective name"] == "allreduce" else 1)
        moved = 2 * max(args["In msg nelems"], args["Out msg nelems"]) * factor
        assert moved / kernel["dur"] / 1000 == pytest.approx(100, rel=0.001)


def test_clock_errors_move_only_the_file(tmp_path):
    recording = sim.Recording(clock_offset_us={1: -7000}, clock_drift_ppm={1: 100})
    truth = sim.simulate(ideal(sim.DDP(2), recording=recording, warmup=0), tmp_path)
    assert truth.mean_step_us == ms(DDP_MS)
    true, shifted = (end(collectives(path)[-1]) for path in truth.files)
    assert shifted - true == pytest.approx(-7000 + 100e-6 * (4 * DDP_MS - 3) * 1000, abs=0.1)


@pytest.mark.parametrize(
    ("level", "keys"), [("seq", {"Seq", "Group size"}), ("group", {"Group size"}), ("none", set())]
)
def test_collective_arguments_can_be_left_out(level, keys, tmp_path):
    truth = sim.simulate(sim.Job(recording=sim.Recording(collective_args=level, ranks=[3])), tmp_path)
    (path,) = truth.files
    assert collectives(path)[0]["args"].keys() & {"Seq", "Group size"} == keys


def test_lost_kernels_leave_their_launches(tmp_path):
    whole, cut = sim.simulate(ideal(sim.DDP(2), sim.LostKernels(0.5, ranks=[1])), tmp_path).files
    assert len(events(cut, "cuda_runtime")) == len(events(whole, "cuda_runtime"))
    assert len(collectives(cut)) == len(collectives(whole)) / 2


def test_seed_decides_the_bytes(tmp_path):
    a, b, c = (sim.simulate(sim.Job(seed=s), tmp_path / str(i)).files[0] for i, s in enumerate([1, 1, 2]))
    assert a.read_bytes() == b.read_bytes() != c.read_bytes()
    assert json.loads(gzip.decompress(a.read_bytes()))["tracekit"]["simulated"] is True
