"""What was released keeps working. The files beside this one are added to, and never changed."""

import gzip
import json
from pathlib import Path

import pytest

import tracekit
from tests.released.surface import surface

HERE = Path(__file__).parent
FORMAT_1 = HERE / "format_1"


def test_the_public_surface_is_what_is_pinned():
    pinned, today = set((HERE / "surface.txt").read_text().splitlines()), set(surface())
    assert not pinned - today, "this breaks users' programs"
    assert not today - pinned, "this must be supported from now on: add it to surface.txt if that is meant"


def test_a_collected_run_opens_whole():
    manifest = json.loads((FORMAT_1 / "run" / "manifest.json").read_text())
    run = tracekit.load(FORMAT_1 / "run", rules=FORMAT_1 / "rules.toml")
    assert run.warnings().empty
    assert len(run.ranks()) == manifest["world_size"]
    assert (run.host()["unprofiled_steps"] > 0).all()
    assert "attention" in set(run.kernels()["class"])
    events = json.loads(gzip.decompress(next(FORMAT_1.rglob("rank0_trace.json.gz")).read_bytes()))[
        "traceEvents"
    ]
    markers = sorted((e["ts"], e["dur"]) for e in events if e.get("name", "").startswith("ProfilerStep#"))
    recorded = markers[-1][0] + markers[-1][1] - markers[0][0]
    assert run.select(ranks=[0]).steps()["duration_us"].sum() == pytest.approx(recorded, abs=1)


def test_a_saved_report_can_be_compared_with_its_run():
    saved = json.loads((FORMAT_1 / "report.json").read_text())
    steps = [step["duration_us"] for rank in saved["ranks"] for step in rank["steps"] if step["counted"]]
    step = tracekit.compare(FORMAT_1 / "report.json", FORMAT_1 / "run").table("step").iloc[0]
    assert step["before_us"] == pytest.approx(sum(steps) / len(steps))
