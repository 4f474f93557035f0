"""The job runs and ends as it would without us, and what was recorded is kept."""

import signal
import sys

import pytest

from tests.collect.support import manifest_of, one_each, traces_in

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def test_losses_are_bit_identical(job, bare_job):
    everything = {"stacks": True, "memory": True}
    losses = sorted(job("ranks", everything, size=2, work="ddp").stdout.splitlines())
    assert len(set(losses)) == 16
    assert losses == sorted(bare_job("ranks", size=2, work="ddp").stdout.splitlines())


def test_python_subclasses_of_patched_classes_still_work(job, bare_job):
    assert job("python_group").stdout == bare_job("python_group").stdout == "RuntimeError\n"


@pytest.mark.parametrize(("how", "status"), [("raise", 1), ("terminate", -signal.SIGTERM)])
@pytest.mark.parametrize("at", [3, 5])
def test_a_window_survives_the_end_of_the_job(job, how, status, at):
    trace = job("ends", how=how, at=at, expect=status).trace
    assert trace.iterations_by_step() == one_each(*range(3, at + 1))
    assert trace.metadata["partial_step"] == at


def test_every_rank_keeps_its_window_when_one_fails(job):
    result = job("ranks", size=2, work="ddp", fails_at=5, expect=1)
    assert [trace.metadata["partial_step"] for trace in result.traces] == [5, 5]


@linux
def test_sigterm_still_kills_a_process_that_is_blocked(job):
    assert "killed" in job("ends", how="blocked", at=4, expect=-signal.SIGTERM).why_nothing


def test_a_finished_window_survives_sigkill(job):
    assert job("ends", how="kill", at=7, expect=-signal.SIGKILL).trace.iterations_by_step() == one_each(
        3, 4, 5
    )


def test_the_scripts_signal_handling_stays_its_own(job):
    assert job("ends", how="handled", at=4).stdout == "the script's handler\n"
    assert job("leaves_no_handler").traces


@pytest.mark.parametrize("method", ["prepare_trace", "start_trace", "export_chrome_trace"])
def test_training_outlives_a_failure_of_ours(job, bare_job, method):
    result = job("broken_profiler", method=method)
    assert result.stdout == bare_job("plain").stdout
    assert result.stderr.count("tracekit: warning") == 1
    assert "changed in this version" in result.why_nothing
    assert manifest_of(result.output)["ranks"]["0"]["status"] == "failed"


def test_training_outlives_a_full_disk(job, bare_job):
    result = job("full_disk", room=8000)
    assert result.stdout == bare_job("plain").stdout
    assert "is the disk full?" in "".join([result.stderr, *result.told])


def test_the_step_log_and_the_stop_outlive_the_profiler(job):
    result = job("broken_profiler", {"stop": True}, method="prepare_trace")
    assert len(result.stdout.splitlines()) == 5
    assert len((result.output / "live/rank0/steps.csv").read_text().splitlines()) == 1 + 5


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("settings", "snapshot"),
        ("distributed", "groups"),
        ("devices", "GpuClock.mark"),
        ("sampler", "StackSampler.stop"),
        ("monitor", "Monitor.step_ended"),
    ],
)
def test_a_recorder_that_fails_costs_only_itself(job, module, name):
    result = job("broken_recorder", module=module, name=name)
    assert result.trace.iterations_by_step() == one_each(3, 4, 5)
    assert {"cpu", "unprofiled_step_us"} <= set(result.trace.metadata)
    (told,) = result.told
    assert "not on this machine" in told


def test_a_pluggable_allocator_costs_only_the_memory_figures(job):
    metadata = job("without_set_device", steps=12, step_ms=7, pluggable_allocator=True).trace.metadata
    assert set(metadata["unprofiled_device_step_us"]) == {7000}
    assert "device_memory" not in metadata


@linux
@pytest.mark.parametrize(("work", "stacks"), [("operators", False), ("calls", True)])
def test_a_window_and_its_export_stay_within_the_limit(job, work, stacks):
    result = job("endless_step", {"stacks": stacks}, {"TRACEKIT_WINDOW_LIMIT_MB": "200"}, after=5, work=work)
    peak_mb, kept_mb = map(int, result.stdout.partition("grew")[2].split())
    assert 50 < peak_mb < 200 * 1.5  # On a busy machine, the thread that watches can be late.
    assert kept_mb < peak_mb / 3
    assert result.trace.metadata["partial_step"] == 5
    assert "at the limit of 200 MB" in result.told[0]


@linux
@pytest.mark.parametrize(("in_steps", "limit"), [(range(8), "400"), ([4], "1000")])
def test_the_jobs_own_memory_is_not_taken_for_the_windows(job, in_steps, limit):
    result = job("hungry", environment={"TRACEKIT_WINDOW_LIMIT_MB": limit}, in_steps=list(in_steps))
    assert result.trace.iterations_by_step() == one_each(3, 4, 5)
    assert not result.told


@linux
def test_a_warm_up_that_eats_memory_is_ended(job):
    result = job("endless_step", environment={"TRACEKIT_WINDOW_LIMIT_MB": "50"}, after=2, work="allocating")
    assert "in warm-up" in result.told[0]
    assert "grew too much" in result.why_nothing


@pytest.mark.parametrize(
    ("kind", "starts_at"), [("cProfile", 0), ("cProfile", 4), ("profile", 4), ("thread", 0), ("restoring", 4)]
)
def test_stacks_leave_the_jobs_python_profiler_running(job, kind, starts_at):
    result = job("own_python_profiler", {"stacks": True}, kind=kind, starts_at=starts_at)
    assert result.stdout == ("" if kind == "restoring" else f"{9 - starts_at}\n")
    assert result.trace.metadata["stacks"] or starts_at == 0


def test_stop_ends_every_rank_cleanly(job):
    result = job("ranks", {"stop": True, "ranks": [1]}, size=2, work="ddp", steps=1000)
    assert result.trace.iterations_by_step() == one_each(3, 4, 5)
    assert len(result.stdout.splitlines()) == 2 * 5
    assert "Traceback" not in result.stderr


def test_each_job_of_a_command_is_a_run_of_its_own(job):
    result = job("several_jobs")
    for number, folder, size in ((1, result.output, 2), (2, result.output / "job_2", 3)):
        seen = [(t.metadata["job"], t.metadata["rank"], t.metadata["world_size"]) for t in traces_in(folder)]
        assert seen == [(number, rank, size) for rank in range(size)]
        assert len(manifest_of(folder)["ranks"]) == size
    assert "saw 1 step, needed 4" in result.told[0]


def test_a_new_process_group_starts_a_new_job(job):
    result = job("one_process_two_jobs")
    for folder in (result.output, result.output / "job_2"):
        assert [trace.iterations_by_step() for trace in traces_in(folder)] == [one_each(3, 4, 5)]
