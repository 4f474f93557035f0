import json

import pytest

from tests.support.command import cli, output_of


def test_whatif_json(slow):
    found = json.loads(output_of("whatif", slow, "--fix-rank", 1, "--json"))
    assert found["replayed_step_us"] - found["predicted_step_us"] == pytest.approx(40_000, rel=0.02)
    assert {"measured_step_us", "unexplained_us"} < set(found)


def test_a_speedup_without_a_factor_is_one_clear_message(slow):
    status, out, err = cli("whatif", "--speedup", "gemm", slow)
    assert (status, out) == (2, "")
    assert "gemm=2" in err
