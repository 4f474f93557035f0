"""Which files `tracekit export` writes, and which it leaves alone."""

import pandas as pd
import pytest

import tracekit
from tests.support.command import cli, output_of
from tests.support.handmade import late_rank
from tests.support.simulator import DDP, Job, LostKernels, simulate
from tracekit.loaded import TABLES


def test_only_an_earlier_export_is_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(late_rank(tmp_path))
    (tmp_path / "ledger.csv").write_text("mine\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for options, message in [
        (["-o", "rank0_trace.json"], "left alone"),
        (["-o", ".", "--format", "csv"], "left alone"),
        (["-o", "ledger.csv/below"], "Cannot write"),
    ]:
        status, _, err = cli("export", ".", *options)
        assert status == 2 and message in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    for options in (
        [],
        ["-o", "out.perfetto"],
        ["--table", "steps"],
        ["--table", "steps", "--format", "parquet"],
    ):
        assert [cli("export", ".", *options).status for _ in range(2)] == [0, 0]


def test_an_export_is_not_put_where_it_would_be_taken_for_a_trace(tmp_path):
    status, _, err = cli("export", late_rank(tmp_path), "-o", tmp_path / "below/all.json")
    assert status == 2 and "all.perfetto" in err
    output_of("export", tmp_path, "-o", tmp_path / "below/all.perfetto")
    assert not len(tracekit.load(tmp_path).warnings())


@pytest.mark.parametrize(("kind", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_every_table_is_written(tmp_path, kind, read):
    output_of("export", late_rank(tmp_path), "--format", kind, "-o", tmp_path / "out")
    for name, table in TABLES.items():
        assert list(read(tmp_path / "out" / f"{name}.{kind}").columns) == list(table.columns)
    assert read(tmp_path / "out" / f"ledger.{kind}")["comm_wait_us"].tolist() == [300, 0]


def test_tables_that_need_replay_are_skipped_with_the_reason(tmp_path):
    simulate(Job(DDP(1), faults=[LostKernels(0, 1)], steps=1), tmp_path)
    status, _, err = cli("export", tmp_path, "--table", "whatif", "--table", "steps", "-o", tmp_path / "out")
    assert status == 0 and "cannot be replayed" in err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["steps.csv"]
    assert cli("export", tmp_path, "--table", "whatif", "-o", tmp_path / "out").status == 2
