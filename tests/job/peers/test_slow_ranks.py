"""Signal against noise. Times are milliseconds."""

import pytest

from tests.support.data_parallel import Op, Stall, data_parallel

LAYERS = ("aten::mm", "aten::relu", "aten::add", "aten::mul")


def layers(ms=10, stall=None, before=0):
    """Four operators, with a stall before one of them."""
    program = [Op(name, ms) for name in LAYERS]
    return program[:before] + [stall] * bool(stall) + program[before:]


def stragglers(run):
    return [(row.cause, row.ranks) for row in run.findings().itertuples() if row.kind == "straggler"]


@pytest.mark.parametrize(
    "slow_rank",
    [
        [layers(stall=Stall(12), before=place) for place in (1, 2, 3)],
        [layers(), layers(stall=Stall(15), before=1), layers()],
        [layers(ms) for ms in (13, 14, 13)],
        [layers(ms) for ms in (16, 30, 19)],
    ],
    ids=[
        "stalls at different places",
        "one stall",
        "slower for a few time slices",
        "slower by varying amounts",
    ],
)
def test_what_shared_cores_do_to_a_rank_is_not_blamed(tmp_path, slow_rank):
    assert stragglers(data_parallel(tmp_path, [[layers(), program] for program in slow_rank])) == []


@pytest.mark.parametrize(
    ("slow_rank", "cause"),
    [
        ([layers(stall=Stall(12), before=2)] * 3, "host_bound"),
        ([layers(stall=Stall(ms), before=2) for ms in (10, 60, 25)], "host_bound"),
        ([layers(), layers(stall=Stall(40), before=2)] * 3, "host_bound"),
        ([layers(), layers(stall=Stall(40, "write_summary")), layers()], "host_bound"),
        ([layers(ms) for ms in (18, 19, 18)], "slow_kernel"),
        ([layers(ms, stall=Stall(12), before=2) for ms in (7.2, 10, 7.2, 10)], "host_bound"),
    ],
    ids=[
        "one place",
        "one place, varying",
        "every other step",
        "once, with a name",
        "steadily slower",
        "one place, beside quicker compute",
    ],
)
def test_what_repeats_or_has_a_cause_is_blamed(tmp_path, slow_rank, cause):
    run = data_parallel(tmp_path, [[layers(), program] for program in slow_rank])
    assert stragglers(run) == [(cause, [1])]


def test_a_gpu_is_blamed_only_beyond_the_variation_of_its_peers(tmp_path):
    def job(name, spreads):
        (tmp_path / name).mkdir()
        steps = [[layers(10), layers(10 + spread), layers(10.5), layers(10 + spread)] for spread in spreads]
        return data_parallel(tmp_path / name, steps, "nccl")

    assert stragglers(job("steady", (0, 0, 0, 0))) == [("slow_kernel", [2])]
    assert stragglers(job("varying", (0, 0.9, 0, 0.95, 0))) == []
