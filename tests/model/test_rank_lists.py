import pickle

import pytest

import tracekit
from tests.support.handmade import Handmade
from tracekit.loaded import job_of
from tracekit.model.rank_lists import compact


@pytest.mark.parametrize(
    "ranks", [[], [3], [5, 1], list(range(8, 4096, 8)), [*range(40), 41], [0, 2, 1, *range(3, 40)], [7] * 20]
)
def test_the_members_and_their_order_are_kept(ranks):
    assert list(compact(ranks)) == ranks


def test_a_summary_does_not_grow_with_the_job(tmp_path):
    def summary_bytes(world_size):
        groups = {"0": {"ranks": list(range(world_size))}, "1": {"ranks": list(range(0, world_size, 8))}}
        trace = Handmade(0, world_size, tracekit={"groups": groups}).steps(0, 100).kernel(0, 5, 50)
        (file,) = job_of(tracekit.load(trace.write(tmp_path))).files
        assert file.summary.groups["1"].ranks[-1] == world_size - 8
        return len(pickle.dumps(file.summary))

    assert summary_bytes(16_384) < summary_bytes(256) + 100
