"""The spans and metadata that analysis cannot recover later."""

from collections import Counter

import pytest

from tests.collect.support import manifest_of, one_each
from tests.crosscheck.runs import quiet_hta
from tests.support.collected import SCHEDULES


def test_collections_checkpoints_and_settings(job):
    trace = job("eventful").trace
    third, fourth, _ = trace.spans("ProfilerStep#")
    (collecting,) = trace.spans("collecting", third)
    (pause,) = trace.spans("tracekit::gc generation=2", collecting)
    assert pause["ts"] + pause["dur"] <= collecting["ts"] + collecting["dur"]
    assert (pause["pid"], pause["tid"], pause["cat"]) == (third["pid"], third["tid"], "user_annotation")
    assert len(trace.spans("tracekit::checkpoint")) == len(trace.spans("tracekit::checkpoint", fourth)) == 1
    assert trace.metadata["settings"] == {
        "gc_enabled": True,
        "gc_frozen": True,
        "imported": [],
        "running": [],
        "loader_workers": 1,
        "pin_memory": False,
        "optimizers": [{"name": "SGD", "foreach": None, "fused": None}],
    }


def test_only_the_outermost_backward_has_a_span(job):
    assert len(job("backward_only").trace.spans("tracekit::backward")) == 3


def test_unprofiled_steps_are_timed(job):
    """Step 1, then ten from step 7 on: not the first, the warm-up, the window or the one after the export."""
    timed = job("paced", steps=17).trace.metadata["unprofiled_step_us"]
    assert len(timed) == 11
    assert all(us >= 1000 * step for us, step in zip(timed, [1, *range(7, 17)], strict=True))


def test_the_list_of_timed_steps_is_bounded(job):
    assert len(job("plain", {"skip": 100}, steps=110).trace.metadata["unprofiled_step_us"]) == 20


@pytest.mark.parametrize("on", [False, True])
def test_shapes_stacks_and_memory(job, on):
    trace = job("eventful", {"shapes": on, "stacks": on, "memory": on}).trace
    events = trace.document["traceEvents"]
    assert any("Input Dims" in event.get("args", {}) for event in events) == on
    assert any(event.get("cat") == "python_function" for event in events) == on
    assert any(event.get("name") == "[memory]" for event in events) == on
    assert [trace.metadata[key] for key in ("shapes", "stacks", "memory")] == [on] * 3


@pytest.mark.parametrize(
    ("device", "chosen"), [(None, "CPU False"), ("cuda", "CPU CUDA True"), ("xpu", "CPU XPU False")]
)
def test_only_devices_in_use_are_recorded(job, device, chosen):
    assert job("device_choice", device=device).stdout.strip() == chosen


@pytest.fixture(scope="module")
def mesh(job):
    traces = job("ranks", size=4, work="mesh").traces
    assert [trace.metadata["rank"] for trace in traces] == [0, 1, 2, 3]
    return traces


def test_worker_threads_tell_the_group_of_each_collective(mesh):
    for rank, trace in enumerate(mesh):
        group_of = {tid: group for group in trace.metadata["groups"].values() for tid in group["threads"]}
        seen = Counter(
            (
                span["args"]["Input Dims"][0][0],
                group_of[span["tid"]]["description"],
                *group_of[span["tid"]]["ranks"],
            )
            for span in trace.spans("gloo:all_reduce")
        )
        assert seen == {
            (11, "mesh_all", 0, 1, 2, 3): 9,
            (22, "mesh_dp", rank % 2, rank % 2 + 2): 9,
            (33, "mesh_tp", rank & 2, rank | 1): 9,
        }


def test_batched_sends_name_their_group_and_global_peer(mesh):
    for rank, trace in enumerate(mesh):
        (name,) = (
            name for name, group in trace.metadata["groups"].items() if group["description"] == "mesh_dp"
        )
        for direction in ("send", "recv"):
            posts = trace.spans(f"tracekit::p2p {direction}")
            assert [post["name"] for post in posts] == [
                f"tracekit::p2p {direction} group={name} peer={rank ^ 2}"
            ] * 3
            assert all(len(trace.spans(f"gloo:{direction}", post)) == 1 for post in posts)
        assert len(trace.spans("tracekit::wait")) == 3 * (6 + 2)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_pipelines(job, schedule):
    name = f"Schedule{schedule}"
    if job("has_schedule", schedule=name, expect=None).status:
        pytest.skip("this torch cannot run the schedule on gloo")
    count = 2 if schedule in ("GPipe", "1F1B") else 4
    first, second = job("ranks", size=2, work="pipeline", schedule=name).traces
    for rank, trace in enumerate((first, second)):
        stages = list(range(rank, count, 2))
        assert trace.iterations_by_step() == one_each(3, 4, 5)
        assert trace.metadata["pipeline"] == {
            "schedule": name,
            "stages": count,
            "microbatches": 4,
            "local_stages": stages,
        }
        expected = sorted(
            f"tracekit::pp {action} stage={stage} microbatch={microbatch}"
            for action in ("FIW" if "Zero" in schedule else "FB")
            for stage in stages
            for microbatch in range(4)
        )
        for step in trace.spans("ProfilerStep#"):
            assert sorted(trace.names("tracekit::pp", step)) == expected
        assert not any(trace.spans("tracekit::wait", chunk) for chunk in trace.spans("tracekit::pp"))
        assert (
            len(trace.spans("tracekit::p2p")) == len(trace.spans("gloo:send") + trace.spans("gloo:recv")) > 0
        )
        assert len(trace.spans("tracekit::checkpoint")) == 2  # a save, and a gathering of the state


def test_a_pipeline_without_optimizer_steps_on_its_schedule(job):
    traces = job("ranks", size=2, work="pipeline", schedule="ScheduleGPipe", trains=False).traces
    assert [trace.iterations_by_step() for trace in traces] == [one_each(3, 4, 5)] * 2
    assert traces[0].metadata["step_rule"] == "pipeline"


def test_zero_and_chosen_ranks(job):
    result = job("ranks", {"ranks": [1]}, size=2, work="ddp", zero=True)
    assert result.trace.iterations_by_step() == one_each(3, 4, 5)
    assert (result.trace.metadata["rank"], result.trace.metadata["world_size"]) == (1, 2)
    assert result.trace.metadata["settings"]["bucket_cap_mb"] == 7
    assert [rank["status"] for rank in manifest_of(result.output)["ranks"].values()] == [
        "not_selected",
        "complete",
    ]


@pytest.mark.parametrize(
    "environment",
    [
        {"SLURM_PROCID": "5", "SLURM_NTASKS": "8"},
        {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "8", "SLURM_PROCID": "0", "SLURM_NTASKS": "2"},
        {"PMI_RANK": "5", "PMI_SIZE": "8"},
    ],
)
def test_ranks_from_the_environment(job, environment):
    trace = job("backward_only", environment=environment).trace
    assert (trace.path.name, trace.metadata["world_size"]) == ("rank5_trace.json.gz", 8)


@quiet_hta
def test_holistic_trace_analysis_opens_the_files(mesh):
    from hta.common import trace

    files = trace.get_trace_files(str(mesh[0].path.parent))
    assert files == {rank: str(t.path) for rank, t in enumerate(mesh)}
    _, events, symbols = trace.parse_trace_file(files[2])
    assert (events["name"] == symbols.get_sym_id_map()["gloo:all_reduce"]).sum() == 27
