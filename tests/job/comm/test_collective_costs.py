import math

import pytest

from tests.support.handmade import Handmade, load


def test_bandwidth_runs_from_the_last_arrival_to_the_last_end(tmp_path):
    """4 MB move from 300 to 700 us. Rank 0 has its result 40 us sooner, which makes the link no faster."""
    times = [(100, 660), (300, 700)]
    traces = [
        Handmade(rank, 2).steps(0, 1000).all_reduce(10, *times[rank], elements=10**6) for rank in (0, 1)
    ]
    assert load(tmp_path, *traces).collectives()["bus_gb_per_s"].tolist() == [10, 10]


@pytest.mark.parametrize(
    ("splits", "expected"),
    [
        (["[]", "[]"], 25),  # half of 100 MB crosses the link in 2 ms
        (["[24, 1]", "[1, 24]"], 2),  # each rank keeps 96 MB
        (["[1, 24]", "[24, 1]"], 48),
        (["[24, ...]", "[1, ...]"], math.nan),
    ],
)
def test_an_all_to_all_counts_the_bytes_that_leave_the_rank(tmp_path, splits, expected):
    traces = [
        Handmade(rank, 2).steps(0, 3000).all_reduce(10, 100, 2100, elements=25 * 10**6) for rank in (0, 1)
    ]
    for trace, own in zip(traces, splits, strict=True):
        trace.events[-1]["args"] |= {
            "Collective name": "all_to_allv",
            "In split size": own,
            "Out split size": own,
        }
    assert load(tmp_path, *traces).communication()["bus_gb_per_s"].item() == pytest.approx(
        expected, nan_ok=True
    )
