"""Which row a cause's sentence names, from handmade tables."""

import pandas as pd

from tracekit.diff.verdict import _cause


def sentences(causes_ms, collectives_ms):
    causes = [
        {"cause": cause, "before_us": 100_000, "after_us": 100_000 + 1000 * ms, "change_us": 1000 * ms}
        for cause, ms in causes_ms.items()
    ]
    collectives = [
        {"collective": name, "phase": "backward", "change_us": 1000 * ms}
        for name, ms in collectives_ms.items()
    ]
    tables = {"causes": pd.DataFrame(causes), "collectives": pd.DataFrame(collectives)}
    return [_cause(row, tables) for row in causes]


def test_a_part_is_quoted_only_if_it_fits_into_its_cause():
    (fits,) = sentences({"comm_wait": 46}, {"all_reduce": 40, "broadcast": 6})
    (larger,) = sentences({"comm_wait": 46}, {"all_reduce": 52, "broadcast": -6})
    assert fits.endswith("mostly `all_reduce` in backward (+40.0 ms).")
    assert larger.endswith("mostly `all_reduce` in backward.")


def test_one_collective_is_not_counted_for_two_causes():
    for other in ("pipeline_bubble", "comm_transfer"):
        found = sentences({"comm_wait": 40, other: 40}, {"all_reduce": 40, "send": 20, "recv": 20})
        assert not any("mostly" in text for text in found)


def test_a_collective_that_holds_both_causes_is_named_for_both():
    found = sentences({"comm_wait": 40, "comm_transfer": 40}, {"all_reduce": 80})
    assert all(text.endswith("mostly `all_reduce` in backward.") for text in found)
