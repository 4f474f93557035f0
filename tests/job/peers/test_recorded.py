"""`Seq` and recorded peers are checked before they are trusted."""

import pytest

from tests.support.handmade import Handmade, load
from tests.support.regular import assert_blames_rank_1, events, regular

SEND_RECV = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"


def numbered(trace, numbers, clock_us=0):
    collectives = [event for event in events(trace, "kernel") if "nccl" in event["name"]]
    for event, number in zip(collectives, numbers, strict=True):
        event["args"]["Seq"] = number
    for event in trace.events:
        event["ts"] += clock_us
    return trace


@pytest.mark.parametrize("numbers", [[101, 102, 103, 104], [100, 102, 104, 106], [7, 8, 9, 10]])
@pytest.mark.parametrize("clock_us", [0, 123_456])
def test_a_seq_that_counts_over_the_process(tmp_path, numbers, clock_us):
    run = load(tmp_path, numbered(regular(0), range(100, 104)), numbered(regular(1), numbers, clock_us))
    assert run.collectives()["wait_us"].tolist() == [2000] * 4 + [0] * 4
    assert run.clocks()["offset_us"].tolist() == [0, clock_us]
    assert_blames_rank_1(run)


def test_a_true_seq_wins_over_the_order(tmp_path):
    """Rank 1 was recorded one step later, though its steps have the same numbers."""
    run = load(tmp_path, numbered(regular(0), range(100, 104)), numbered(regular(1), range(101, 105), 10_000))
    assert run.collectives().query("rank == 0")["wait_us"].tolist() == [0, 2000, 2000, 2000]
    assert run.clocks()["offset_us"].tolist() == [0, 0]


def stage(rank, members, peer_as_recorded):
    """Stage s receives at 1,000 s, computes for 900 us, and sends for 100. Odd ranks are 30 us behind."""
    place, behind = members.index(rank), 30 * (rank % 2)
    trace = Handmade(rank, 8).steps(0, 5000, 10_000)

    def message(direction, launch, start, end, peer):
        args = {"Collective name": direction, "Process Group Name": str(members[0]), "Group size": 4}
        args |= {"Process Group Ranks": str(members)}
        args["Dst Rank" if direction == "send" else "Src Rank"] = peer_as_recorded(members, peer)
        trace.kernel(launch, start, end, SEND_RECV, stream=20, args=args)

    for at in (0, 5000):
        received = at + 1000 * place + 100 + behind
        if place > 0:
            message("recv", at + 10, at + 20, received, place - 1)
        trace.kernel(at + 30, received, received + 900)
        if place < 3:
            message("send", at + 40, received + 900, received + 1000, place + 1)
    return trace


@pytest.mark.parametrize(
    "peer_as_recorded",
    [lambda members, place: members[place], lambda members, place: place, lambda members, place: 99],
    ids=["global", "within the group", "no member"],
)
def test_sends_meet_their_true_receives(tmp_path, peer_as_recorded):
    pipelines = [[0, 2, 4, 6], [1, 3, 5, 7]]
    run = load(tmp_path, *(stage(rank, pipelines[rank % 2], peer_as_recorded) for rank in range(8)))
    pairs = run.collectives().groupby("instance")["rank"].agg(tuple)
    assert sorted(pairs) == sorted([(rank, rank + 2) for rank in range(6)] * 2)
