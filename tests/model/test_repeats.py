"""Traces that mark no steps, and warm-up. Times are microseconds."""

import pytest

import tracekit
from tests.support.handmade import Handmade, load
from tracekit.diff.gate_text import parse_gate
from tracekit.diff.gates import judge

LAYER = ["layer_norm", "linear", "softmax", "linear", "gelu", "add"]
TOKEN = ["embedding", *LAYER, *LAYER, *LAYER, "linear", "argmax"]  # 21 operators
LOADING = "Runtime Triggered Module Loading"


class Program:
    """Runs operators one after another, each with one kernel that fills most of its time."""

    def __init__(self, operator_us=100, with_operators=True, **top):
        self.trace, self.now = Handmade(**top), 0
        self.operator_us, self.with_operators = operator_us, with_operators

    def run(self, names, times=1):
        for name in names * times:
            end = self.now + self.operator_us
            if self.with_operators:
                self.trace.op(f"aten::{name}", self.now, end)
            self.trace.kernel(self.now, self.now + 1, end, f"{name}_kernel")
            self.now = end
        return self

    def spend(self, us, name=None, category="user_annotation"):
        if name:
            self.trace.span(name, self.now, self.now + us, category=category)
        self.now += us
        return self

    def load_kernels(self, us):
        return self.spend(us, LOADING, "overhead")

    def capture(self, us):
        self.trace.call("cudaStreamBeginCapture", self.now, self.now + 5)
        self.trace.call("cudaStreamEndCapture", self.now + us - 5, self.now + us)
        return self.spend(us)

    def within(self, name, action):
        start = self.now
        action()
        self.trace.span(name, start, self.now)
        return self


def generation(operator_us=100, **options):
    program = Program(operator_us, **options).run(["randn", "zeros"])
    return program.run(TOKEN[:3]).load_kernels(100_000).run(TOKEN[3:]).run(TOKEN, 5)


@pytest.mark.parametrize("with_operators", [True, False])
def test_the_outermost_loop_is_judged_and_warm_up_is_told_apart(tmp_path, with_operators):
    run = load(tmp_path, generation(with_operators=with_operators).trace)
    assert run.steps()["flags"].tolist() == [["warm_up"], [], [], [], [], []]
    assert run.steps()["duration_us"].tolist() == [102_300, *[2100] * 5]
    assert "step 1 took 102 ms (100 ms in loading kernels)" in run.verdict
    assert "host_bound" not in run.findings()["kind"].tolist()


def test_warm_up_does_not_make_a_gain_look_like_noise(tmp_path_factory):
    slow, fast = (load(tmp_path_factory.mktemp("run"), generation(us).trace) for us in (400, 100))
    assert "from 8.40 ms to 2.10 ms (-6.30 ms, -75.0%), beyond noise" in tracekit.compare(slow, fast).verdict


@pytest.mark.parametrize("cut", range(0, 21, 4))
def test_a_recording_may_start_and_end_anywhere_in_the_loop(tmp_path, cut):
    run = load(tmp_path, Program().run(TOKEN[cut:]).run(TOKEN, 4).run(TOKEN[:7]).trace)
    assert set(run.steps()["duration_us"]) == {2100}


def test_a_checkpoint_between_repeats_counts(tmp_path):
    program = Program().run(TOKEN, 2).spend(10_000, "save_checkpoint").run(TOKEN, 3)
    top = load(tmp_path, program.trace).findings().iloc[0]
    assert (top["kind"], top["saving_us"]) == ("checkpoint", pytest.approx(10_000 / 5, rel=0.01))


def test_a_long_time_after_the_loop_is_mentioned(tmp_path):
    program = Program().run(TOKEN, 4).spend(50_000, "upload")
    assert "The 50.0 ms after the last repeat are not judged." in load(tmp_path, program.trace).verdict


@pytest.mark.parametrize(
    ("names", "with_operators"),
    [
        (["embedding", *LAYER * 12], True),
        ([*LAYER * 12, "head", "head"], False),
        ([*LAYER * 12, *[f"{name}_backward" for name in LAYER] * 12], False),
        (["mul", "add"] * 50, True),
    ],
    ids=["embedding", "head", "backward", "loop over tensors"],
)
def test_the_inner_loops_of_one_pass_are_no_steps(tmp_path, names, with_operators):
    run = load(tmp_path, Program(with_operators=with_operators).run(names).trace)
    assert run.steps()["duration_us"].tolist() == [100 * len(names)]


def test_ranks_do_not_look_for_repeats_on_their_own(tmp_path):
    run = load(tmp_path, *(Program(rank=rank, world_size=2).run(TOKEN, 4).trace for rank in (0, 1)))
    assert run.steps()["duration_us"].tolist() == [4 * 2100] * 2


def test_steps_that_capture_graphs_are_told_apart_and_a_second_capture_is_pointed_out(tmp_path):
    program = Program()
    for captures in (True, False, True, False):
        program.within("call", lambda c=captures: (program.capture(50_000) if c else program).run(["mm"], 9))
    run = load(tmp_path, program.trace)
    assert run.steps()["counted"].tolist() == [False, True, False, True]
    assert "(100 ms in capturing CUDA graphs). It came again after a steady step" in run.verdict


def test_what_a_running_job_does_again_and_again_is_no_warm_up(tmp_path):
    program = Program()
    for number in range(10, 15):
        us = 5000 if number % 2 else 10
        program.within(f"ProfilerStep#{number}", lambda us=us: program.capture(us).run(TOKEN))
    assert load(tmp_path, program.trace).steps()["counted"].all()


def test_slow_steps_that_open_the_job_are_warm_up_without_any_note(tmp_path):
    program = Program()
    for number, us in enumerate((50_000, 50_000, 0, 0, 0)):
        program.within(f"ProfilerStep#{number}", lambda us=us: program.spend(us).run(TOKEN))
    run = load(tmp_path, program.trace)
    assert run.verdict.startswith("Step time averages 2.10 ms.")
    assert "Warm-up is left out: steps 0, 1 took 104 ms." in run.verdict


@pytest.mark.parametrize(("first", "kinds"), [(0, []), (7, ["recompiles"])])
def test_compiling_is_start_up_only_in_the_jobs_own_first_step(tmp_path, first, kinds):
    program = Program()
    for number, us in enumerate((50_000, 0, 0), first):
        name = "compile (dynamo_timed)" if us else None
        program.within(f"ProfilerStep#{number}", lambda a=(us, name): program.spend(*a).run(TOKEN))
    assert load(tmp_path, program.trace).findings()["kind"].tolist() == kinds


def test_without_repeats_the_time_after_warm_up_is_judged(tmp_path):
    program = Program().run(["randn"]).load_kernels(50_000).run([f"op{index}" for index in range(30)])
    run = load(tmp_path, program.trace)
    assert run.verdict.startswith("The trace marks no steps, and lasts 3.00 ms after its warm-up.")
    assert "Warm-up took the first 50.1 ms (50.0 ms in loading kernels)" in run.verdict


@pytest.mark.parametrize("is_noted", [True, False])
def test_a_first_pass_alone_gets_no_advice_and_no_all_clear(tmp_path, is_noted):
    program = Program()
    for index in range(10):
        if is_noted:
            program.load_kernels(5000).run([f"op{index}"])
        else:
            program.trace.kernel(program.now, program.now + 5000, program.now + 5100, f"kernel{index}")
            program.trace.events[-2]["dur"] = 5000  # its launch
            program.spend(5100)
    run = load(tmp_path, program.trace)
    assert run.findings().empty
    assert "only_warm_up" in run.warnings()["code"].tolist()
    assert "holds only start-up and warm-up (50.0 ms in loading kernels). It cannot tell" in run.verdict


def test_a_gate_does_not_compare_a_first_pass_with_a_steady_one(tmp_path_factory):
    cold, steady = Program(), Program(operator_us=1000)
    for index in range(10):
        cold.load_kernels(5000).run([f"op{index}"])
        steady.run([f"op{index}"])
    comparison = tracekit.compare(
        *(load(tmp_path_factory.mktemp("run"), one.trace) for one in (cold, steady))
    )
    with pytest.raises(tracekit.TracekitError, match="nothing but warm-up"):
        judge(parse_gate("step>5%"), comparison)


def test_a_device_clock_that_lags_is_not_taken_for_blocking_launches(tmp_path):
    trace = Handmade().steps(0, 10_000)
    for at in range(1000, 10_000, 1000):
        trace.kernel(at, at - 300, at - 100)
    assert "debug_mode" not in load(tmp_path, trace).findings()["kind"].tolist()
