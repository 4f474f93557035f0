"""Ranks that train together for two steps, and then part. A step is a broadcast and an all-reduce."""

import pickle

import pytest

import tracekit
from tests.support.dumps import dump, entry

STEP = [("broadcast", 10), ("all_reduce", 10)]
VALIDATE, FINISH = ("broadcast", 20), ("barrier", 30)


def hang_of(folder, *endings, common=STEP * 2, inner=()):
    """Each rank's last call is pending. A line of None is a call without a stack."""
    for rank, ending in enumerate(endings):
        calls = [*common, *ending]
        entries = [
            entry(
                "0",
                kind,
                number,
                "scheduled" if number == len(calls) else "completed",
                frames=[*inner, (f"/node{rank}/train.py", line, "main")] if line else (),
            )
            for number, (kind, line) in enumerate(calls, 1)
        ]
        document = dump(rank, entries)
        document["pg_config"] = {"0": {"desc": "default_pg", "ranks": list(range(len(endings)))}}
        (folder / f"rank{rank}").write_bytes(pickle.dumps(document, protocol=2))
    (finding,) = tracekit.load(folder).findings().to_dict("records")
    return finding


@pytest.mark.parametrize("peers", [1, 2])
def test_the_rank_that_validated_alone_is_blamed_from_its_first_call(tmp_path, peers):
    finding = hang_of(tmp_path, [VALIDATE, STEP[0]], *[STEP] * peers)
    assert finding["ranks"] == [0] and [site["line"] for site in finding["sites"]] == [20, 10]
    assert "first part at collective 5: rank 0 called broadcast (train.py:20), and rank" in finding["title"]
    assert finding["title"].endswith("called broadcast (train.py:10). Rank 0 left the common path")


def test_one_helper_is_told_apart_by_its_callers(tmp_path):
    finding = hang_of(tmp_path, [VALIDATE] * 2, STEP, inner=[("/helpers.py", 5, "run")])
    assert finding["ranks"] == [0] and "rank 0 called broadcast (train.py:20)" in finding["title"]


def test_two_ranks_that_both_do_something_new_cannot_be_told_apart(tmp_path):
    finding = hang_of(tmp_path, [VALIDATE], [FINISH])
    assert finding["ranks"] == [0, 1] and "Nothing shows which side left" in finding["title"]


def test_a_third_rank_settles_it(tmp_path):
    assert hang_of(tmp_path, [VALIDATE], [FINISH], [FINISH])["ranks"] == [0]


def test_a_habit_that_the_peers_never_shared_clears_nobody(tmp_path):
    finding = hang_of(tmp_path, [VALIDATE, STEP[1], VALIDATE], [*STEP, FINISH])
    assert finding["ranks"] == [0, 1]


def test_without_lines_two_ranks_cannot_be_told_apart(tmp_path):
    common = [(kind, None) for kind, _ in STEP * 2]
    assert hang_of(tmp_path, [("broadcast", None)], [("barrier", None)], common=common)["ranks"] == [0, 1]


def test_ranks_that_always_run_different_lines_part_at_the_mismatch(tmp_path):
    finding = hang_of(tmp_path, [VALIDATE] * 3, [STEP[0], *STEP], common=[])
    assert "first part" not in finding["title"]
