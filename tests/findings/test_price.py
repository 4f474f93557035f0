"""What a finding says of its saving."""

import pytest

from tests.findings.rules.finding import finding_of
from tests.support.handmade import Handmade, load


def test_a_saving_below_the_time_named_says_why(tmp_path):
    """The loader takes 60 ms, but the GPU computes through the first 40 ms of that."""
    trace = Handmade().steps(0, 61_000).kernel(1, 10, 40_000).kernel(60_050, 60_100, 61_000)
    trace.op("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 20, 60_020)
    finding = finding_of(load(tmp_path, trace), "data_loading")
    assert "60.0 ms" in finding["title"] and finding["saving_us"] == pytest.approx(20_000, rel=0.02)
    assert "shrinks by less than the time named" in finding["evidence"]
