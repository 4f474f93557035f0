"""Four ranks: tensor-parallel pairs 0-1 and 2-3, and pipelines 0-2 and 1-3."""

import math

import pytest

import tracekit
from tests.support.dumps import entry, write_dumps


def hang_of(folder, entries, counters=None):
    (finding,) = tracekit.load(write_dumps(folder, entries, counters)).findings().to_dict("records")
    assert finding["kind"] == "hang" and math.isnan(finding["saving_us"])
    return finding["cause"], finding["ranks"], finding["title"]


def test_a_missing_rank_is_named_with_the_line_of_the_call(tmp_path):
    frames = [
        ("/v/site-packages/torch/distributed/distributed_c10d.py", 9, "all_reduce"),
        ("/a/train.py", 88, "step"),
    ]
    waiting = [entry("0", "all_reduce", 411, "completed"), entry("0", "all_reduce", 412, frames=frames)]
    assert hang_of(tmp_path, {0: waiting, 1: waiting[:1], 2: waiting, 3: waiting}) == (
        "missing_rank",
        [1],
        "Ranks 0, 2, 3 wait in all_reduce 412 of group default_pg (train.py:88). "
        "Rank 1 never called it, and has no collective pending",
    )


def test_waits_lead_through_a_pipeline_and_a_group(tmp_path):
    """Peers count within their group, and what is queued behind a rank's first wait blames nobody."""
    entries = {
        0: [entry("3", "recv 0<-1", p2p=5), entry("1", "all_gather", 9), entry("0", "all_reduce", 3)],
        1: [entry("4", "recv 0<-1", p2p=5)],
        2: [entry("2", "all_gather", 9), entry("3", "send 1->0", p2p=5)],
        3: [],
    }
    assert hang_of(tmp_path, entries)[:2] == ("missing_rank", [3])
    assert tracekit.load(tmp_path).hang_ranks()["waits_for"].tolist() == [[2], [3], [3], []]


@pytest.mark.parametrize(
    ("peer_completed", "expected"), [(9, ("stuck_device", [2])), (8, ("missing_rank", [3]))]
)
def test_counters_tell_a_peer_that_finished_from_one_that_never_called(tmp_path, peer_completed, expected):
    entries = {0: [entry("3", "recv 0<-1", p2p=5)], 1: [], 2: [entry("2", "all_gather", 9)], 3: []}
    counters = {2: {1: (9, 8)}, 3: {1: (peer_completed, peer_completed)}}
    assert hang_of(tmp_path, entries, counters)[:2] == expected


def test_the_root_of_a_broadcast_can_finish_without_the_missing_rank(tmp_path):
    waiting = [entry("0", "broadcast", 5)]
    entries = {0: [entry("0", "broadcast", 5, "completed")], 1: [], 2: waiting, 3: waiting}
    assert hang_of(tmp_path, entries)[:2] == ("missing_rank", [1])


@pytest.mark.parametrize(
    ("odd", "cause", "ranks"),
    [
        (entry("0", "broadcast", 5, "started"), "mismatched_order", [2]),
        (entry("0", "all_reduce", 5, "started", size=9), "mismatched_sizes", [2]),
        (entry("0", "all_reduce", 5, "scheduled"), "stuck_device", [2]),
        (entry("0", "all_reduce", 5, "started"), "stuck_device", [0, 1, 2, 3]),
    ],
)
def test_a_collective_that_all_have_called(tmp_path, odd, cause, ranks):
    usual = [entry("0", "all_reduce", 5, "started")]
    assert hang_of(tmp_path, {0: usual, 1: usual, 2: [odd], 3: usual})[:2] == (cause, ranks)


def test_an_all_to_all_may_be_uneven(tmp_path):
    entries = {rank: [entry("0", "all_to_all", 5, size=rank + 1)] for rank in range(3)} | {3: []}
    assert hang_of(tmp_path, entries)[:2] == ("missing_rank", [3])


def test_two_groups_entered_in_opposite_orders(tmp_path):
    world = entry("0", "all_reduce", 5)
    pair = entry("1", "all_gather", 9)
    entries = {0: [world, pair], 1: [pair, world], 2: [world], 3: [world]}
    assert hang_of(tmp_path, entries)[:2] == ("mismatched_order", [1])


def test_the_members_of_a_finished_batch_are_not_pending(tmp_path):
    def batch(group, name, number, state):
        return [entry(group, name, p2p=number), entry(group, "coalesced", state=state, p2p=number)]

    entries = {
        0: batch("3", "send 0->1", 1, "completed"),
        1: [],
        2: batch("3", "recv 1<-0", 1, "completed") + batch("3", "recv 1<-0", 2, "scheduled"),
        3: [],
    }
    cause, ranks, title = hang_of(tmp_path, entries)
    assert (cause, ranks) == ("missing_rank", [0]) and "recv from rank 0 in group pp" in title


def test_a_rank_without_a_dump_is_the_root_only_if_nothing_else_is(tmp_path):
    waiting = [entry("0", "all_reduce", 5)]
    _, ranks, title = hang_of(tmp_path, {0: waiting, 1: waiting, 2: waiting})
    assert ranks == [3] and "Rank 3 left no dump" in title
    assert hang_of(tmp_path, {1: []})[1] == [1]
    assert tracekit.load(tmp_path).warnings()["code"].tolist() == ["missing_ranks"]


def test_dumps_of_a_job_that_ended_well_show_no_hang(tmp_path):
    run = tracekit.load(
        write_dumps(tmp_path, {r: [entry("0", "all_reduce", 5, "completed")] for r in range(4)})
    )
    assert len(run.findings()) == len(run.hang_ranks()) == 0


def test_a_gloo_collective_that_timed_out_still_shows_the_missing_rank(tmp_path):
    def retired(number):
        return entry("0", "", number) | {"profiling_name": "gloo:all_reduce", "retired": True}

    timed_out = [retired(4), retired(5)]
    assert hang_of(tmp_path, {0: timed_out, 1: timed_out, 2: timed_out[:1], 3: timed_out})[:2] == (
        "missing_rank",
        [2],
    )


def test_a_tie_names_both_sides_and_blames_neither(tmp_path):
    entries = {rank: [entry("0", "all_reduce" if rank < 2 else "broadcast", 5)] for rank in range(4)}
    assert hang_of(tmp_path, entries) == (
        "mismatched_order",
        [0, 1, 2, 3],
        "Ranks 0, 1 wait in all_reduce 5 of group default_pg. Ranks 2, 3 called broadcast in its place. "
        "Nothing shows which side left the common path",
    )


def captured_exchange(rank):
    """What capturing a pipeline's forward and backward pass leaves: both halves stay `scheduled`."""
    group = "3" if rank % 2 == 0 else "4"
    names = ["send 0->1", "recv 0<-1"] if rank < 2 else ["recv 1<-0", "send 1->0"]
    warm_up = [entry(group, name, state="completed", p2p=1 + place) for place, name in enumerate(names)]
    return group, warm_up + [entry(group, name, p2p=3 + place) for place, name in enumerate(names)]


@pytest.mark.parametrize("known_by", ["the counter", "a later collective"])
def test_transfers_that_a_graph_captured_hide_no_missing_rank(tmp_path, known_by):
    entries, counters = {}, {}
    for rank in range(4):
        group, entries[rank] = captured_exchange(rank)
        if known_by == "the counter":
            counters[rank] = {2: (2, 2)}
        else:
            entries[rank].append(entry(group, "all_reduce", 1, "completed"))
        entries[rank].append(entry("0", "all_reduce", 7, "completed"))
        if rank != 1:
            entries[rank].append(entry("0", "all_reduce", 8))
    assert hang_of(tmp_path, entries, counters)[:2] == ("missing_rank", [1])


def test_a_wait_behind_a_graph_is_not_put_down_to_the_hardware(tmp_path):
    entries = {rank: [*captured_exchange(rank)[1], entry("0", "all_reduce", 8)] for rank in range(4)}
    run = tracekit.load(write_dumps(tmp_path, entries, {rank: {2: (2, 2)} for rank in range(4)}))
    assert "inside a CUDA graph" in run.findings()["advice"][0]


@pytest.mark.parametrize("overtaken", [False, True], ids=["still connecting", "overtaken"])
def test_a_lone_receive_is_not_taken_for_captured(tmp_path, overtaken):
    done, receive = entry("3", "all_reduce", 1, "completed"), entry("3", "recv 0<-1", 1, p2p=1)
    entries = {0: [receive, done] if overtaken else [done, receive], 1: [], 2: [done], 3: []}
    assert hang_of(tmp_path, entries, {0: {2: (1, 1)}})[:2] == ("missing_rank", [2])
