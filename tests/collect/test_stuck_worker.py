"""A real job that hangs because one rank's loader never delivers."""

import sys

import pytest

from tests.collect.watching import NO_WINDOW, line_of, report_when, running


@pytest.mark.skipif(sys.platform != "linux", reason="workers are asked on Linux")
def test_a_rank_that_waits_for_its_loader_gets_its_workers_line(job, tmp_path):
    options = {"hang_after": 1.0, **NO_WINDOW}
    with running(job, tmp_path, options, size=2, work="faulty", fault="load_for_ever") as hung:
        report = report_when(hung.output, lambda r: r["findings"] and len(r["findings"][0]["sites"]) == 2)
    (finding,) = report["findings"]
    places = [f"watched.py:{site['line']}" for site in finding["sites"]]
    assert (finding["ranks"], places) == ([1], [line_of("stuck worker"), line_of("stuck loader")])
    assert f"A worker of the loader is in {line_of('stuck worker')}" in finding["title"]
    in_workers = [row for row in report["hang_stacks"] if row["thread"] == "DataLoader worker"]
    assert [row["function"] for row in in_workers] == ["collate_for_ever", "fetch"]
