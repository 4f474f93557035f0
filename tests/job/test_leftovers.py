"""Rank 1 of the regular job is slow. It is blamed only if its file is of the same run."""

import pytest

from tests.support.handmade import load
from tests.support.regular import assert_blames_rank_1, regular, warning_codes

SECOND, MINUTE, DAY = 1, 60, 86_400


def job(folder, later_s, hosts="", run_ids="", stretch=1, moved=(1,), size=4):
    """`hosts` and `run_ids` have a letter for each rank. The `moved` ranks start later, and may be slower."""
    traces = []
    for rank in range(size):
        top = {"host_name": hosts[rank]} if hosts else {}
        top |= {"tracekit": {"run_id": run_ids[rank], "job": 1}} if run_ids else {}
        traces.append(
            regular(rank, size, baseTimeNanoseconds=17 * 10**17 + later_s * 10**9 * (rank in moved), **top)
        )
        for event in traces[-1].events if rank in moved else ():
            event["ts"], event["dur"] = event["ts"] * stretch, event["dur"] * stretch
    return load(folder, *traces)


@pytest.mark.parametrize(
    ("later_s", "evidence", "says"),
    [
        (-DAY, {}, "24 hours before ranks 0, 2, 3, with no host name"),
        (DAY, {}, "24 hours after ranks 0, 2, 3, with no host name"),
        (-MINUTE, {"hosts": "aaaa"}, "60 s before ranks 0, 2, 3, on the same host"),
        (-MINUTE, {"hosts": "aabb"}, "on the same host"),
        (-MINUTE, {"stretch": 2}, "with steps of 20.0 ms against 10.0 ms"),
        (-DAY, {"hosts": "abcd", "stretch": 2}, "with steps of 20.0 ms against 10.0 ms"),
        (-DAY, {"hosts": "abcd", "run_ids": "xyxx"}, "under another run id"),
    ],
)
def test_a_file_of_another_run_is_left_out(tmp_path, later_s, evidence, says):
    run = job(tmp_path, later_s, **evidence)
    (message,) = run.warnings().query("code == 'several_runs'")["message"]
    assert "rank1_trace.json, as from another run" in message and says in message
    assert run.ranks()["rank"].tolist() == [0, 2, 3]
    assert "straggler" not in run.findings()["kind"].tolist()


@pytest.mark.parametrize(
    ("later_s", "evidence"),
    [
        (MINUTE, {}),
        (DAY, {"hosts": "abcd"}),
        (-DAY, {"hosts": "aabb", "moved": (0, 1)}),
        (DAY, {"hosts": "aaaa", "run_ids": "xxxx"}),
        (30 * SECOND, {"hosts": "abcd", "run_ids": "wxyz"}),
    ],
)
def test_a_wrong_clock_is_no_other_run(tmp_path, later_s, evidence):
    run = job(tmp_path, later_s, **evidence)
    assert not warning_codes(run)
    assert_blames_rank_1(run)


def test_of_two_halves_the_newer_is_kept(tmp_path):
    assert job(tmp_path, MINUTE, hosts="aaaa", moved=(2, 3)).ranks()["rank"].tolist() == [2, 3]
