"""A run with a step log and sampled lines keeps opening whole."""

import csv
from pathlib import Path

import tracekit

STORED = Path(__file__).parent / "format_1_with_step_log"


def test_the_run_opens_with_its_history_and_its_lines():
    run = tracekit.load(STORED / "run")
    with (STORED / "run/live/rank0/steps.csv").open() as log:
        logged = {int(row["step"]): int(row["duration_us"]) for row in csv.DictReader(log)}
    history = run.step_history().query("rank == 0")
    assert dict(zip(history["step"], history["duration_us"], strict=True)) == logged
    # The job was examples/ddp.py, with rank 2 stalled in `augment_batch`.
    straggler = run.findings().query("kind == 'straggler'").iloc[0]
    assert straggler["ranks"] == [2]
    assert straggler["sites"][0]["file"].endswith("ddp.py")
