"""`analyze --json --brief` stays under 8 KB, and agrees with the full report."""

import json

import pytest

from tests.support.command import cli, output_of
from tracekit.report.brief import fitted
from tracekit.report.json_values import dumps


def test_it_has_what_the_full_report_has(slow):
    full, brief = (json.loads(output_of("analyze", slow, "--json", *more)) for more in ([], ["--brief"]))
    assert (brief["verdict"], brief["warnings"]) == (full["verdict"], full["warnings"])
    assert brief["findings"] == [one | {"rank_count": len(one["ranks"])} for one in full["findings"]]
    assert brief["findings"][0]["ranks"] == [1] and brief["left_out"] == {"findings": 0, "warnings": 0}


@pytest.mark.parametrize("letter", ["x", "\U0001f40c", '"'])
@pytest.mark.parametrize("count", [1, 7, 500])
def test_it_fits_whatever_the_job(letter, count):
    text = letter * 5000
    finding = {
        **dict.fromkeys(("kind", "cause", "saving_basis"), "hotspot"),
        **dict.fromkeys(("title", "evidence", "advice"), text),
        "saving_us": 1.0,
        "ranks": list(range(16_384)),
        "sites": [{"file": "deep/" * 30, "line": 1}] * 5,
        "fix": [{"file": "deep/" * 30, "line": 1}],
    }
    findings = [finding | {"id": f"hotspot#{number}"} for number in range(count)]
    warnings = [{"code": f"code_{number % 5}", "message": text} for number in range(count)]
    report = fitted({"verdict": text}, findings, warnings)
    assert len(dumps(report).encode()) < 8000
    assert len(report["findings"]) + report["left_out"]["findings"] == count
    assert len(report["warnings"]) + report["left_out"]["warnings"] == count
    assert {one["code"] for one in report["warnings"]} == {one["code"] for one in warnings}
    first = report["findings"][0]
    assert (first["id"], first["rank_count"], first["fix"]) == ("hotspot#0", 16_384, finding["fix"])
    assert first["advice"].startswith(letter * 20)


def test_it_does_not_go_with_a_table(slow):
    status, _, error = cli("analyze", slow, "--brief", "--show", "ledger")
    assert status == 2 and "--brief" in error
