"""What is checked of the jobs in memory_jobs.py."""

import os
import subprocess
import sys
from pathlib import Path

import tracekit
from benchmarks.gpu_check.checks import Outcome

SCRIPT = Path(__file__).with_name("memory_jobs.py")
SECONDS = 60
LEAKED_BYTES = 8 * 2**20  # per step, as in memory_jobs.py
RATE_TOLERANCE = 0.1


def outcomes(work, on_gpu):
    findings, run = _collected(work, "leak")
    growth, ran_out = _first(findings, "memory_growth"), _first(findings, "out_of_memory")
    place = "device" if on_gpu else "host"
    yield _outcome(
        "a leak is named with its line", growth, growth.get("cause") == place and _points_at(growth, "leak")
    )
    yield _outcome("the leak is why it ran out", ran_out, ran_out.get("cause") == "growth")
    rows = run.memory_history().query(
        "taken == 'end' and step > 10 and place.str.startswith('gpu') == @on_gpu"
    )
    rate = (rows["used_bytes"].diff() / rows["step"].diff()).median()
    is_right = bool(abs(rate / LEAKED_BYTES - 1) <= RATE_TOLERANCE)
    yield Outcome("memory is logged", is_right, f"{rate / 2**20:.1f} MiB per step, of 8 that are kept")

    ran_out = _first(_collected(work, "overrun")[0], "out_of_memory")
    is_told = _points_at(ran_out, "overrun") and "2.00 GiB" in ran_out["title"]
    yield _outcome(
        "line and size before any step", ran_out, is_told and "expandable" not in ran_out["advice"]
    )

    kinds = [one["kind"] for one in _collected(work, "finder")[0]]
    is_clear = not {"out_of_memory", "memory_growth", "crash"} & set(kinds)
    yield Outcome("a caught error is no ending", is_clear, f"findings: {', '.join(kinds) or 'none'}")

    if not on_gpu:
        yield Outcome("fragmentation", None, "needs a GPU")
        return
    ran_out = _first(_collected(work, "fragmented")[0], "out_of_memory")
    yield _outcome("fragmentation is recognised", ran_out, ran_out.get("cause") == "fragmentation")
    settings = {one["setting"]: one["value"] for one in ran_out.get("fix", ()) if "setting" in one}
    status = _launch(work, "fragmented", "advised", [], settings)
    yield Outcome(
        "its advice makes it fit", bool(settings) and not status, f"exit status {status} with {settings}"
    )


def _launch(work, job, label, prefix, settings):
    command = [*prefix, sys.executable, SCRIPT, job]
    with (work / f"memory_{job}.{label}.log").open("w") as log:
        return subprocess.call(command, stdout=log, stderr=log, env=os.environ | settings, timeout=SECONDS)


def _collected(work, job):
    folder = work / f"memory_{job}"
    _launch(
        work,
        job,
        "collected",
        [sys.executable, "-m", "tracekit", "collect", "--no-analyze", "-o", folder, "--"],
        {},
    )
    run = tracekit.load(folder, cache=False)
    return run.findings().to_dict("records"), run


def _first(findings, kind):
    return next((one for one in findings if one["kind"] == kind), {})


def _points_at(finding, mark):
    lines = SCRIPT.read_text().splitlines()
    sites = [site for site in finding.get("sites", ())[:1] if Path(site["file"]).name == SCRIPT.name]
    return any(lines[site["line"] - 1].endswith(f"# cause: {mark}") for site in sites)


def _outcome(check, finding, passed):
    return Outcome(check, bool(passed), finding.get("title", "no such finding"))
