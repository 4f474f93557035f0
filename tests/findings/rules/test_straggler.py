"""Times are milliseconds."""

import pytest

from tests.findings.rules.finding import finding_of
from tests.support.data_parallel import Op, Stall, data_parallel
from tests.support.handmade import Handmade, load
from tests.support.sampled import at, sampled

TRAIN = [Op("aten::mm", 30, rows=8), Op("aten::mm", 60, rows=8, backward=True)]


def top_finding(folder, programs, backend="nccl"):
    return data_parallel(folder, [programs] * 3, backend).findings().iloc[0]


def test_a_finding_reads_as_a_note(tmp_path):
    quick, slow = ([Stall(ms, "augment_batch"), *TRAIN] for ms in (2, 82))
    top = top_finding(tmp_path, [quick, quick, slow, quick])
    assert (
        top["title"]
        == "Rank 2 delays the other 3 ranks by 80.0 ms per step (46%) while it is in `augment_batch`"
    )
    assert top["evidence"] == (
        "It spends 82.0 ms per step in `augment_batch`; its peers spend 2.00 ms. This happens in all 3 steps."
    )


def test_a_name_from_the_trace_is_kept_whole_for_several_ranks(tmp_path):
    slow = [Stall(50, "copy logits to cpu; host is busy"), *TRAIN]
    top = top_finding(tmp_path, [TRAIN, slow, TRAIN, slow])
    assert top["title"].startswith("Ranks 1, 3 delay the other 2 ranks by 50.0 ms")
    assert top["title"].endswith("while they are in `copy logits to cpu; host is busy`")
    assert "They spend 50.0 ms" in top["evidence"]


def test_ranks_that_are_slow_for_different_reasons(tmp_path):
    top = top_finding(
        tmp_path, [TRAIN, [Stall(50, "log"), *TRAIN], [Stall(40, "tracekit::gc generation=2"), *TRAIN], TRAIN]
    )
    assert top["title"].endswith("Rank 1 does so while it is in `log`")
    assert "Rank 2 is slow for a different reason" in top["evidence"]


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_work_that_only_one_rank_does_is_not_called_slowness(tmp_path, backend):
    evaluation = [Op("aten::mm", 10, rows=8), Op("aten::copy_", 15, rows=8)] * 2
    top = top_finding(tmp_path, [evaluation + TRAIN, TRAIN], backend)
    assert (top["kind"], top["cause"], top["ranks"]) == ("straggler", "extra_work", [0])
    assert top["title"].endswith("with work that only it does")
    assert "4 more operators" in top["evidence"]
    assert top["saving_us"] == pytest.approx(50_000, rel=0.01)


def test_a_metric_between_backward_and_the_optimizer_is_extra_work(tmp_path):
    update = [Stall(1, "Optimizer.step#SGD.step")]
    top = top_finding(tmp_path, [[*TRAIN, Op("aten::sort", 50), *update], TRAIN + update], "gloo")
    assert (top["kind"], top["cause"], top["ranks"]) == ("straggler", "extra_work", [0])
    assert top["saving_us"] == pytest.approx(50_000, rel=0.01)


def test_a_slow_device_at_equal_work_quotes_the_ledger(tmp_path):
    top = top_finding(tmp_path, [TRAIN, [op._replace(ms=1.5 * op.ms) for op in TRAIN]])
    assert (top["kind"], top["cause"]) == ("straggler", "slow_kernel")
    assert "It spends 135 ms per step computing; its peers spend 90.0 ms." in top["evidence"]
    assert "larger batches" not in top["advice"]


def test_a_slow_function_is_named_though_none_of_its_lines_has_half_of_the_delay(tmp_path):
    """In each of three steps, rank 1 spends 10 ms on each of three lines of `log_weights`."""
    lines = [
        (at_ms, 20 + at_ms // 10 % 7) for start in (0, 70, 140) for at_ms in range(start, start + 30, 10)
    ]
    stacks = [(1000 * at_ms + 9990, at(line, function="log_weights")) for at_ms, line in lines]
    traces = [Handmade(0, 2, "gloo"), Handmade(1, 2, "gloo", tracekit={"samples": sampled(*stacks)})]
    for rank, trace in enumerate(traces):
        trace.steps(0, 70_000, 140_000, 210_000)
        for start in (0, 70_000, 140_000):
            begins, done = start + 30_000 * rank, start + 30_000 * rank + 39_000
            trace.op("aten::mm", begins, done).op("c10d::allreduce_", done, done + 10)
            trace.span("gloo:all_reduce", done + 10, start + 69_990, tid=9)
    finding = finding_of(load(tmp_path, *traces), "straggler")
    assert "while it is in `log_weights`" in finding["title"]
    assert "It spends 30.0 ms per step" in finding["evidence"]
    assert sorted(site["line"] for site in finding["sites"]) == [20, 21, 22]
