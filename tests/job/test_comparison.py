import numpy as np
import pytest

from tracekit.job.comparison import excess_share, on_peer
from tracekit.job.slower import Margin, is_slower

STEP, LINE = np.array([0, 0, 0, 1, 1, 1]), np.array([0, 1, 2, 0, 1, 2])
FIRST_IS_BASELINE = on_peer(np.array([0, 0]))


def test_lines_share_no_more_than_the_excess_of_the_whole():
    """Lines 0 and 1 are 30 and 10 longer, but line 2 is 20 shorter, so half of each excess counts."""
    ns = np.array([10, 10, 30, 40, 20, 10])
    share = excess_share(STEP, ns, FIRST_IS_BASELINE, [LINE, 0 * LINE])
    assert (share * ns).tolist() == [0, 0, 0, 15, 5, 0]


def test_a_line_counts_only_beyond_the_factor():
    ns = np.array([10, 10, 0, 60, 40, 5])
    share = excess_share(STEP, ns, FIRST_IS_BASELINE, [LINE], times=5)
    assert share * ns == pytest.approx([0, 0, 0, 50, 0, 5])


@pytest.mark.parametrize(
    ("durations", "others", "jitter", "expected"),
    [
        (111, [100, 100], 0, True),
        (109, [100, 100], 0, False),
        (111, [100, 100], 11, False),
        (140, [100], 0, False),
        (139, [100, 120], 0, False),
        (141, [100, 120], 0, True),
        ([100, 200, 200], [100, 100], 0, False),
        (500, [], 0, False),
    ],
)
def test_slower_steps_exceed_the_median_and_stand_apart(durations, others, jitter, expected):
    assert is_slower(durations, others, Margin(share=0.1, share_of_one=0.5, ranges=1), jitter) == expected
