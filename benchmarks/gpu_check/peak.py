"""What is checked of the peak in peak_job.py's inspected steps, and of the peaks that are predicted."""

import json
import subprocess
import sys
from pathlib import Path

import tracekit
from benchmarks.gpu_check.checks import Outcome

SCRIPT = Path(__file__).with_name("peak_job.py")
SECONDS = 60
PART_TOLERANCE, PEAK_TOLERANCE, PREDICTION_TOLERANCE = 0.01, 0.05, 0.10
LEAST_TIED = 0.95  # of the activations: the share that must have a line and a shape


def outcomes(work, on_gpu):
    batch, folder = 16384 if on_gpu else 256, work / "peak"
    collect = [sys.executable, "-m", "tracekit", "collect", "--no-analyze", "-o", folder, "--"]
    own = _result(work, collect, batch)
    run = tracekit.load(folder, cache=False)
    peak = run.memory_peaks().iloc[0]
    last = run.memory().query("device == @peak.device").iloc[-1]
    for part, copies in (("parameters", 1), ("gradients", 1), ("optimizer_state", 2)):
        yield _near(
            part.replace("_", " "), last[f"{part}_bytes"], copies * own["parameter_bytes"], PART_TOLERANCE
        )
    rows = run.memory_at_peak().query("category == 'activations'")
    tied = rows["size_bytes"][(rows["line"] != "") & (rows["shape"] != "")].sum() / max(
        rows["size_bytes"].sum(), 1
    )
    yield Outcome("activations have lines and shapes", bool(tied >= LEAST_TIED), f"{tied:.0%} of their bytes")
    if not on_gpu:
        yield Outcome("peak, capacity and predictions", None, "needs a GPU")
        return
    yield _near("peak", peak["peak_bytes"], own["peak_bytes"], PEAK_TOLERANCE)
    yield _near("capacity", peak["capacity_bytes"], own["capacity_bytes"], PART_TOLERANCE)
    yield Outcome("a later profiler sees kernels", own["later_kernels"] > 0, f"{own['later_kernels']} events")
    for change, arguments in (({"batch_scale": 2}, [2 * batch]), ({"recompute": "on"}, [batch, "recompute"])):
        row, real = run.whatif(**change).iloc[0], _result(work, [], *arguments)["peak_bytes"]
        yield _near(f"peak with {row['change']}", row["predicted_peak_bytes"], real, PREDICTION_TOLERANCE)


def _result(work, prefix, *arguments):
    name = "_".join(map(str, ["peak", *arguments]))
    path = work / f"{name}.json"
    with (work / f"{name}.log").open("w") as log:
        command = [*prefix, sys.executable, SCRIPT, path, *map(str, arguments)]
        subprocess.run(command, stdout=log, stderr=log, timeout=SECONDS, check=True)
    return json.loads(path.read_text())


def _near(check, ours, theirs, tolerance):
    detail = f"{ours / 2**20:,.1f} MiB against {theirs / 2**20:,.1f}"
    return Outcome(check, bool(abs(ours - theirs) <= tolerance * theirs), detail)
