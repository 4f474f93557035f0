"""What was released keeps working. The files beside this one are added to, and never changed."""

import gzip
import json
from pathlib import Path

import pytest

import tracekit
from tests.support.command import output_of

HERE = Path(__file__).parent
FORMAT_1 = HERE / "format_1"


def lost_keys(saved, today, path=""):
    """The keys of one JSON document that the other lacks, as dotted paths."""
    if isinstance(saved, list) and isinstance(today, list):
        return {key for pair in zip(saved, today, strict=False) for key in lost_keys(*pair, path)}
    if not isinstance(saved, dict):
        return set()
    kept = saved.keys() & (today or {})
    inner = (key for name in kept for key in lost_keys(saved[name], today[name], f"{path}.{name}"))
    return {*(f"{path}.{name}" for name in saved.keys() - kept), *inner}


@pytest.mark.parametrize("stored", sorted(HERE.glob("format_*")), ids=lambda folder: folder.name)
def test_todays_report_of_a_run_has_every_key_of_its_saved_one(stored):
    saved = json.loads((stored / "report.json").read_text())
    today = json.loads(output_of("analyze", stored / "run", "--json"))
    assert lost_keys(saved, today) == set()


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


@pytest.mark.parametrize("stored", sorted(HERE.glob("format_*")), ids=lambda folder: folder.name)
def test_a_saved_report_opens_whole_and_serves_as_a_baseline(stored):
    saved = json.loads((stored / "report.json").read_text())
    comparison = tracekit.compare(stored / "report.json", stored / "run")
    steps = [step["duration_us"] for rank in saved["ranks"] for step in rank["steps"] if step["counted"]]
    assert comparison.table("step")["before_us"][0] == pytest.approx(sum(steps) / len(steps))

    for kind, table in {"cause": "causes", "phase": "phases", "operator": "operators"}.items():
        written = {name: us for its_kind, name, _, us, *_ in saved["breakdown"]["parts"] if its_kind == kind}
        read = comparison.table(table).set_index(kind)["before_us"].to_dict()
        assert written and written.items() <= read.items()

    gates = [word for name in ("step", "comm_wait", "backward") for word in ("--fail-if", f"{name}>1s")]
    assert output_of("diff", stored / "report.json", stored / "run", *gates).count("Passed") == 3
