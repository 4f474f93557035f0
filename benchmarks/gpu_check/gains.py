"""Checks `bench` and `tune` on the job with the slow loader, whose fix is known."""

import json
import shlex
import subprocess
import sys

from benchmarks.gpu_check.checks import Outcome

BUDGET_SECONDS = 240  # for each command
LARGEST_RATIO = 0.75  # The loader takes three quarters of the faulty step, and four workers hide it.


def judge(command, script, work):
    """Yields the outcomes of `tracekit COMMAND`."""

    def job(name):
        return [sys.executable, str(script), str(work), command, "gloo", name]

    if command == "bench":
        arguments = [shlex.join(job(name)) for name in ("slow_loader", "slow_loader+fixed")]
    else:
        arguments = ["--allow-numerics", "--", *job("slow_loader")]
    tracekit = [sys.executable, "-m", "tracekit", command, "--json", f"--budget={BUDGET_SECONDS}"]
    print(f"Running {command} ...", file=sys.stderr, flush=True)
    with (work / f"{command}.log").open("w") as log:
        done = subprocess.run([*tracekit, *arguments], stdout=subprocess.PIPE, stderr=log, text=True)
    (work / f"{command}.json").write_text(done.stdout)
    yield Outcome("runs", not done.returncode, f"exit status {done.returncode}; see {command}.log")
    if done.returncode:
        return
    report = json.loads(done.stdout)
    if command == "bench":
        yield from gain_proved(report["results"][1])
    else:
        yield from settings_tried(report["trials"])


def gain_proved(result):
    ratio, high = result["ratio"], result["ratio_high"]
    is_proved = high is not None and high < 1 and ratio < LARGEST_RATIO
    yield Outcome("gain proved", is_proved, f"ratio {ratio}, at most {high}")
    yield Outcome("training is the same", result["training"] in ("same", "close"), result["training"])


def settings_tried(trials):
    """On a GPU, the job's float32 products lead to trials of autocast and TF32 once the loader is mended."""
    listed = ", ".join(f"{trial['setting']} {trial['outcome']}" for trial in trials) or "no trial"
    workers = next((trial for trial in trials if trial["setting"] == "num_workers"), None)
    yield Outcome("workers kept", bool(workers and workers["kept"]), listed)
    if workers:
        yield from gain_proved(workers)
    broken = [one["setting"] for one in trials if one["outcome"] == "failed"]
    yield Outcome("no setting breaks the job", not broken, ", ".join(broken))
