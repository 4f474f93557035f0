"""Real jobs that leak, run out of memory under a real `ulimit`, or only seem to."""

import re
import signal
import sys

import pytest

import tracekit
from tests.collect.support import JOBS
from tests.support.command import output_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")

NO_WINDOW = {"skip": 10**6}
SOURCE = (JOBS / "leaking.py").read_text().splitlines()
OF_A_BUSY_MACHINE = ("slowdown", "drift", "spikes", "periodic_spike")


def by_kind(result):
    findings = tracekit.load(result.output).findings().to_dict("records")
    return {one["kind"]: one for one in findings if one["kind"] not in OF_A_BUSY_MACHINE}


def blamed(finding):
    return SOURCE[finding["sites"][0]["line"] - 1].partition("# keeps: ")[2]


def mib_per_step(finding):
    return float(re.search(r"grows by ([\d.]+) MiB per step", finding["title"])[1])


def run(job, name, options=NO_WINDOW, **arguments):
    return job(f"leaking.{name}", options, **arguments)


@pytest.mark.parametrize(
    ("kind", "advice"),
    [("outputs", "Stop `outputs`"), ("statistic", ".detach()"), ("objects", "Limit the size")],
)
def test_a_leak_is_named_with_its_rate_and_line(job, kind, advice):
    # The window's own memory must not hide it.
    growth = by_kind(run(job, "leaking", {} if kind == "outputs" else NO_WINDOW, kind=kind, count=50))[
        "memory_growth"
    ]
    assert (blamed(growth), growth["cause"], growth["ranks"]) == (kind, "host", [0])
    assert 1.5 <= mib_per_step(growth) <= 4.5  # The heap may keep the gap beside each block.
    assert advice in growth["advice"]


def test_a_census_leaves_the_results_alone(job, bare_job):
    collected, bare = (run(one, "leaking", kind="statistic", count=16) for one in (job, bare_job))
    assert (collected.output / "live/rank0/censuses").exists()
    assert collected.stdout == bare.stdout != ""


@pytest.mark.parametrize("kind", ["returned", "deleted"])
def test_a_census_keeps_no_tensor_alive(job, kind):
    assert run(job, "keeping_nothing", kind=kind).stdout == "freed\n"


def test_a_census_names_no_key_that_is_data(job):
    censuses = (run(job, "keyed_by_data").output / "live/rank0/censuses").read_text()
    assert "by_customer['all']" in censuses
    assert "alice" not in censuses


def test_a_buffer_with_a_bound_is_no_leak(job):
    assert not by_kind(run(job, "leaking", kind="bounded", count=30))


def test_a_leak_in_a_worker(job):
    growth = by_kind(run(job, "leaking_in_a_worker"))["memory_growth"]
    assert (blamed(growth), growth["cause"]) == ("worker", "workers")


def test_a_leak_that_ends_the_job(job):
    result = run(job, "leaking_until_full", expect=1)
    findings = by_kind(result)
    assert list(findings) == ["out_of_memory", "memory_growth"]
    assert [blamed(one) for one in findings.values()] == ["until_full"] * 2
    verdict = " ".join(output_of("analyze", result.output).split())
    assert "asked for 8.00 MiB" in verdict
    assert "grows by 8." in verdict


def test_an_evaluation_that_keeps_its_graphs(job):
    ran_out = by_kind(run(job, "evaluating_with_graphs", expect=1))["out_of_memory"]
    assert (blamed(ran_out), ran_out["cause"]) == ("evaluation", "growth")
    assert "torch.no_grad()" in ran_out["advice"]


def test_running_out_before_any_step(job):
    result = run(job, "too_large", expect=1)
    assert "--step-on" not in (result.output / "manifest.json").read_text()
    ran_out = by_kind(result)["out_of_memory"]
    assert (blamed(ran_out), ran_out["cause"], ran_out["ranks"]) == ("block", "full", [0])
    assert "asked for 1.00 GiB" in ran_out["title"]
    assert "64.0 MiB of parameters" in ran_out["evidence"]


@pytest.mark.parametrize(
    ("name", "arguments"), [("too_large", {"is_caught": True}), ("failing_in_the_handler", {})]
)
def test_an_error_that_the_job_survived_is_not_why_it_ended(job, name, arguments):
    findings = by_kind(run(job, name, expect=1, **arguments))
    assert list(findings) == ["crash"]
    assert "memory" not in findings["crash"]["title"]


@pytest.mark.parametrize(
    ("used", "unused", "setting", "cause"),
    [
        ("77.00 GiB", "900.50 MiB", "", "full"),
        ("60.00 GiB", "17.88 GiB", "", "fragmentation"),
        ("60.00 GiB", "17.88 GiB", "expandable_segments:True", "full"),
    ],
)
def test_cudas_message_gives_the_cause(job, used, unused, setting, cause):
    environment = {"PYTORCH_CUDA_ALLOC_CONF": setting}
    result = run(job, "on_a_pretended_gpu", expect=1, environment=environment, used=used, unused=unused)
    ran_out = by_kind(result)["out_of_memory"]
    assert ran_out["cause"] == cause
    assert "in step 2: it asked for 2.00 GiB with 512 MiB free" in ran_out["title"]
    assert ("expandable_segments" in ran_out["advice"]) == (cause == "fragmentation")
    assert "secret" not in (result.output / "live/rank0/failure").read_text()


def test_a_gpus_room_allows_for_the_peak_of_a_step(job):
    assert run(job, "gauge_of_a_pretended_gpu").stdout.strip() == str(
        [{3: (100, 900)}, {3: (110, 890)}, {3: (120, 580)}]
    )


@pytest.mark.parametrize(("room_mib", "kind"), [(104, "out_of_memory"), (4096, "crash")])
def test_a_kill_is_put_down_to_memory_only_near_the_limit(job, room_mib, kind):
    findings = by_kind(run(job, "killed_by_its_control_group", expect=-signal.SIGKILL, room_mib=room_mib))
    assert list(findings) == [kind, "memory_growth"]
    assert blamed(findings["memory_growth"]) == "killed"


def test_the_advice_allows_for_temporaries_that_are_gone(job):
    advice = by_kind(run(job, "with_temporaries", expect=1))["out_of_memory"]["advice"]
    share = int(re.search(r"at least (\d+)% smaller", advice)[1]) / 100
    assert 150 <= 300 * (1 - share) <= 250


def test_a_kill_within_one_step_is_explained_by_a_last_census(job):
    ran_out = by_kind(run(job, "killed_within_a_step", expect=-signal.SIGKILL))["out_of_memory"]
    assert (blamed(ran_out), ran_out["cause"]) == ("within", "killed")
