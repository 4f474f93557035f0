"""Real loops with known mistakes, from collection to the report. They share one process.

A busy machine truly starves any of them, so only the test of that looks at `cpu_contention`.
"""

import subprocess
import sys
from pathlib import Path

import pytest

import tracekit
from tests.support.raw import RawTrace
from tracekit.report.terminal import findings_text

SCRIPT = Path(__file__).with_name("host_mistakes.py")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host_mistakes")
    command = [sys.executable, SCRIPT.name, str(folder)]
    done = subprocess.run(command, cwd=SCRIPT.parent, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0 and "turned off" not in done.stderr, done.stderr
    return folder


def findings(folder, name):
    return tracekit.load(folder / name).findings().set_index("kind")


def metadata(folder, name):
    return RawTrace(next((folder / name).rglob("*.json.gz"))).metadata


def line_of(comment):
    lines = SCRIPT.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))


def test_two_slow_functions_are_named_by_the_lines_that_they_run(folder, monkeypatch):
    run = tracekit.load(folder / "slow_python")
    first, second = findings(folder, "slow_python")["sites"]["host_bound"][:2]
    assert (first["file"], first["line"], first["function"]) == (
        SCRIPT.name,
        line_of("tokenizing"),
        "tokenize",
    )
    assert (second["line"], second["function"]) == (line_of("logging"), "log_metrics")
    assert first["time_us"] + second["time_us"] > 0.9 * 200_000
    monkeypatch.chdir(SCRIPT.parent)
    assert f"{SCRIPT.name}:{first['line']}   time.sleep(0.15)" in findings_text(run, 100)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's clocks for threads")
def test_python_between_frequent_short_operators_is_sampled(folder):
    samples = metadata(folder, "short_pieces")["samples"]
    lines = [samples["lines"][samples["stacks"][stack][-1]][1] for stack in samples["stack"]]
    assert (folder / "intervals").read_text() == "1"  # Beside a busy thread, the switch interval stays.
    # With the usual interval, the sampler gets the GIL only where an operator releases it.
    assert {line_of("short pieces"), line_of("short pieces") + 1} & set(lines)


def test_sampling_can_be_switched_off(folder):
    assert "samples" not in metadata(folder, "no_lines")
    assert findings(folder, "no_lines")["sites"]["host_bound"] == []


def test_the_profilers_cost_is_measured_in_the_job(folder):
    trace = RawTrace(next((folder / "compiled").rglob("*.json.gz")))
    (test,) = trace.spans("tracekit::profiler_cost")
    assert trace.metadata["profiler_cost"]["added_ns"] > 0
    assert all(step["ts"] + step["dur"] <= test["ts"] for step in trace.spans("ProfilerStep#"))


def test_anomaly_detection(folder):
    assert metadata(folder, "anomaly")["debug_modes"] == ["anomaly_detection"]
    finding = findings(folder, "anomaly").loc["debug_mode"]
    # The mean gives one gradient, and each of 12 layers four: for its input, bias, weight and transpose.
    # The first layer's input needs none.
    assert "checks 48 gradients" in finding["evidence"]
    assert "set_detect_anomaly" in finding["advice"]


def test_only_a_search_that_finds_no_unused_parameter_is_noted(folder):
    assert metadata(folder, "needless_search")["debug_modes"] == ["find_unused_parameters"]
    assert metadata(folder, "needed_search")["debug_modes"] == []


def test_a_new_shape_in_every_step_is_recompilation_and_not_dtensor(folder):
    run = tracekit.load(folder / "recompiles")
    finding = run.findings().set_index("kind").loc["recompiles"]
    assert finding["sites"][0]["line"] == line_of("the model's call")
    assert "dynamic=True" in finding["advice"]
    assert "dtensor" not in set(run.dispatch()["owner"])


def test_a_compiled_model_with_one_shape_has_none_of_these_faults(folder):
    assert not {"recompiles", "debug_mode"} & set(findings(folder, "compiled").index)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's scheduler statistics")
def test_a_loop_that_shares_its_core_with_two_others_loses_most_of_its_time(folder):
    run = tracekit.load(folder / "busy_neighbours")
    top = run.findings().iloc[0]
    assert top["kind"] == "cpu_contention" and "1 usable core" in top["evidence"]
    assert top["saving_us"] > 0.4 * run.ledger()["step_us"][0]  # two thirds, were the shares exactly fair
