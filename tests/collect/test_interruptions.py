"""Signals, exceptions and exits have the same effect with and without us, and cost no window."""

import os
import random
import signal
import sys

import pytest

from tests.collect.support import one_each

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
MANNERS = (
    ["raising"] * 3
    + ["chaining"] * 2
    + ["noting", "once", "default", "ignoring", "exiting", "exiting at once"]
)
STEPS = 9  # The window is steps 3 to 5, and steps 6 and 7 are inspected.
SEEDS = int(os.environ.get("TRACEKIT_TEST_SEEDS", 30))


def random_plan(rng):
    numbers = rng.sample([signal.SIGTERM, signal.SIGINT, signal.SIGHUP], 2)
    plan = [[] for _ in range(STEPS)]
    for _ in range(rng.randint(1, 5)):
        plan[rng.choice([0, 0, 1, 2, 3, 4, 5])].append(["install", rng.choice(numbers), rng.choice(MANNERS)])
    for step in {rng.choice([1, 2, 3, 4, 5, 5, 5, 6, 7]) for _ in range(3)}:
        # A step makes some 60 calls in the collector, and one that opens or closes a window makes hundreds.
        plan[step].append(["signal", rng.choice(numbers), rng.randrange(rng.choice([60, 250]))])
    if rng.random() < 0.5:
        plan[rng.randrange(2, STEPS)].insert(0, [rng.choice(["raise", "exit", "exit at once"])])
    return plan


def outcome(result):
    files = {path.name: path.read_text() for path in result.folder.glob("checkpoint-*")}
    errors = [line for line in result.stderr.splitlines() if "Error" in line or "tracekit:" in line]
    return result.status, result.stdout, files, errors


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_events_have_the_same_outcome(job, bare_job, inspecting, seed):
    rng = random.Random(seed)
    plan = random_plan(rng)
    result = job("eventful_job", {"memory": rng.random() < 0.2}, plan=plan, expect=None)
    assert outcome(result) == outcome(bare_job("eventful_job", plan=plan, expect=None))
    assert not result.told
    # A step that an exception cuts short may not count, and then the window begins a step later.
    if f"step {3 + len(outcome(result)[2])} " in result.stdout:
        assert result.traces


@pytest.mark.parametrize("seed", range(4))
def test_exceptions_from_a_handler_arrive_in_the_inspected_steps(job, inspecting, seed):
    rng = random.Random(seed)
    result = job("timers_while_inspected", delays=[rng.uniform(0.001, 0.004) for _ in range(20)])
    assert result.stdout == "handled 14 raising\ncaught\n" * 20
    assert not result.told
    assert result.trace.iterations_by_step() == one_each(3, 4, 5)


@pytest.mark.parametrize(
    "function", ["_call", "leave", "_on_collection", "step_ended", "stop", "export", "write"]
)
def test_an_exception_from_the_jobs_handler_arrives_and_the_window_is_kept(job, function):
    result = job("signalled_in", function=function, number=signal.SIGALRM, manner="raising")
    assert result.stdout == "sent\nhandled 14 raising\ncaught\n"
    assert "partial_step" not in result.trace.metadata
    assert result.trace.iterations_by_step()[4] == [4]


@pytest.mark.parametrize(
    ("number", "manner", "status"),
    [
        (signal.SIGTERM, "exiting", 7),
        (signal.SIGTERM, "exiting at once", 8),
        (signal.SIGINT, "chaining", 1),  # to Python's handler, which raises KeyboardInterrupt
        (signal.SIGHUP, "default", -signal.SIGHUP),
    ],
)
def test_a_job_that_ends_during_the_export_keeps_its_window(job, number, manner, status):
    result = job("signalled_in", function="export", number=number, manner=manner, expect=status)
    assert result.trace.iterations_by_step() == one_each(3, 4, 5)


def test_an_exit_on_another_thread_waits_for_the_export(job):
    assert job("another_thread_exits_during_export", expect=5).trace.iterations_by_step() == one_each(3, 4, 5)


def test_a_handler_from_inside_the_window_can_pass_sigterm_on(job):
    for sent_in in (5, 7):
        plan = [[] for _ in range(STEPS)]
        plan[4], plan[sent_in] = [["install", signal.SIGTERM, "chaining"]], [["signal", signal.SIGTERM, 0]]
        assert job("eventful_job", plan=plan, expect=-signal.SIGTERM).traces


@pytest.mark.parametrize(
    ("doing", "stdout"),
    [
        ("saving after SIGTERM", "handled 15 once\n"),
        ("terminating a child", "-15\n"),
        ("setting a wake-up pipe", "-1\n"),
        ("handling in C", ""),
    ],
)
def test_the_guard_of_the_window_stays_out_of_the_jobs_way(job, doing, stdout):
    result = job("in_the_window", doing=doing)
    assert result.stdout == stdout
    assert result.trace.iterations_by_step() == one_each(3, 4, 5)
