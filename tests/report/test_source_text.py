import hashlib

import pytest

from tests.support.command import output_of
from tests.support.handmade import Handmade, load
from tests.support.sampled import at, sampled
from tracekit.report.source_text import line_text, source_of
from tracekit.report.table_files import csv_bytes, parquet_bytes

LINE = "batch = augment(batch)"


def stalled(**top):
    return Handmade(**top).steps(0, 10_000).op("aten::mm", 9000, 9100).kernel(9000, 9005, 10_000)


def sampled_run(folder, file="train.py"):
    return load(folder, stalled(tracekit={"samples": sampled((5000, at(2, file=file)), source={2: LINE})}))


def shown(run):
    return line_text(run, run.findings().iloc[0], 80, indent="")


@pytest.mark.parametrize(
    ("source", "expected"),
    [(f"import x\n    {LINE}\n", LINE), ("import x\nSECRET = 1\n", "in train"), (None, "in train")],
    ids=["as it ran", "edited since", "absent"],
)
def test_source_is_shown_only_as_the_job_ran_it(tmp_path, source, expected):
    if source:
        (tmp_path / "train.py").write_text(source)
    assert shown(sampled_run(tmp_path)) == f"train.py:2   {expected}"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import x\n@timed\ndef augment(batch):\n", "def augment(batch):"),
        ("\ndef augment(key='hunter'):\n", "def augment(key='***'):"),
        ("\nSECRET = 1\n", "in augment"),
    ],
)
def test_a_recorded_frame_shows_only_the_definition_that_it_names(tmp_path, source, expected):
    (tmp_path / "train.py").write_text(source)
    assert (
        shown(load(tmp_path, stalled().frame("train.py(2): augment", 0, 9000))) == f"train.py:2   {expected}"
    )


@pytest.mark.parametrize(
    "checksummed", ['hunter""", key="hunter")  # hunter', '***""", key="***")'], ids=["as written", "hidden"]
)
def test_no_form_of_the_report_holds_a_literal(tmp_path, checksummed):
    (tmp_path / "train.py").write_text('post("""\nhunter""", key="hunter")  # hunter\n')
    run = load(tmp_path, stalled(tracekit={"samples": sampled((5000, at(2)), source={2: checksummed})}))
    assert shown(run) == 'train.py:2   ***""", key="***")'
    page = tmp_path / "report.html"
    texts = [
        output_of("analyze", str(tmp_path), *form)
        for form in (["--html", str(page)], ["--json"], ["--markdown"])
    ]
    assert "key=" in texts[0] and "key=" in page.read_text()
    assert "hunter" not in "".join([*texts, page.read_text()])


def test_a_file_name_stays_text(tmp_path):
    assert shown(sampled_run(tmp_path, "\x1b[2J\0.py")) == "?[2J?.py:2   in train"


def test_sites_can_be_exported(tmp_path):
    findings = sampled_run(tmp_path).findings()
    assert b"train.py:2" in csv_bytes(findings)
    assert b"train.py" in parquet_bytes(findings)


def test_any_line_of_a_file_with_the_recorded_digest_is_shown(tmp_path):
    """Such as a collator's, which only the inspected steps saw."""
    (tmp_path / "train.py").write_text(f"import x\n{LINE}\n")
    files = {"train.py": hashlib.sha256(f"import x\n{LINE}".encode()).hexdigest()[:32]}
    run = load(tmp_path, stalled(tracekit={"samples": sampled((5000, at(2)), files=files)}))
    assert source_of(run, {"file": "train.py", "line": 1, "function": "collate"}) == "import x"
