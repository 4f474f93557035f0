"""`make gpu-check` keeps working, and its checks can fail."""

import pandas as pd
import pytest

from benchmarks.gpu_check import checks, gains
from benchmarks.gpu_check.__main__ import main
from tests.support.handmade import Handmade


def test_a_job_goes_through_the_whole_check(tmp_path, capsys, monkeypatch):
    """The predicted gain rests on timings, so here it only has to be there."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    main(["--only", "slow_loader", "item_in_loop", "--work", str(tmp_path)])
    lines = capsys.readouterr().out.splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")]
    results = {(job, check): result for job, check, result, _ in rows}
    for check in ("runs under collect", "losses unchanged", "steps found"):
        assert results["slow_loader", check] == "ok", lines
    assert ("slow_loader", "predicted gain") in results
    assert results["item_in_loop", "all"] == "-"
    assert lines[-1] == "Nothing ran on a GPU."


@pytest.mark.parametrize("fault", [None, "a launch has no kernel", "a step has fewer", "no device events"])
def test_lost_kernels_are_noticed(tmp_path, fault):
    trace = Handmade()
    trace.steps(0, 1000, 2000)
    for start in (100, 200, 1100, 1200):
        if fault == "a launch has no kernel" and start % 1000 == 200:
            trace.call("cudaLaunchKernel", start, start + 5)
        elif fault != "no device events" and (fault, start) != ("a step has fewer", 1200):
            trace.kernel(start, start + 10, start + 50)
    trace.write(tmp_path)
    assert checks.no_kernel_lost([checks.complete_events(next(tmp_path.iterdir()))]).passed == (fault is None)


@pytest.mark.parametrize(("counts", "passed"), [((2, 2), True), ((2, 1), False), ((0, 0), False)])
def test_missing_collectives_are_noticed(counts, passed):
    product, reduction = ({"cat": "kernel", "name": name} for name in ("gemm", "ncclDevKernel_AllReduce"))
    assert checks.collectives_recorded([[product] + [reduction] * count for count in counts]).passed is passed


@pytest.mark.parametrize(("ranks", "passed"), [([1], True), ([0], False), ([0, 1], False)])
def test_blaming_another_rank_is_noticed(ranks, passed):
    findings = pd.DataFrame({"kind": ["straggler"], "ranks": [ranks]})
    assert checks.rank_blamed(findings, 1).passed is passed


def test_changed_or_missing_losses_are_noticed():
    plain = [["a", "b", "c"]]
    assert checks.losses_unchanged(plain, [["a", "b"]], stopped=True).passed
    assert not checks.losses_unchanged(plain, [["a", "b"]], stopped=False).passed
    assert not checks.losses_unchanged(plain, [["a", "x"]], stopped=True).passed
    assert not checks.losses_unchanged(plain, [[]], stopped=True).passed


@pytest.mark.parametrize(
    ("predicted", "basis", "passed"),
    [(50, "replay", True), (80, "replay", False), (80, "bound", True), (20, "bound", False)],
)
def test_a_gain_is_compared_with_the_rerun(predicted, basis, passed):
    findings = pd.DataFrame({"kind": ["host_sync"], "saving_us": [predicted], "saving_basis": [basis]})
    assert checks.gain_predicted(findings, "host_sync", faulty_us=100, fixed_us=45).passed is passed


@pytest.mark.parametrize(
    ("change", "failed"),
    [
        ({}, []),
        ({"ratio_high": None}, ["gain proved"]),
        ({"training": "differs", "kept": False}, ["workers kept", "training is the same"]),
        ({"setting": "tf32", "outcome": "failed"}, ["workers kept", "no setting breaks the job"]),
    ],
)
def test_a_tuning_that_proves_nothing_is_noticed(change, failed):
    trial = {"setting": "num_workers", "outcome": "kept", "kept": True, "training": "same"}
    outcomes = gains.settings_tried([trial | {"ratio": 0.3, "ratio_high": 0.4} | change])
    assert [outcome.check for outcome in outcomes if not outcome.passed] == failed
