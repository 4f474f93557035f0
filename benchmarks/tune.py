"""Does `tune` gain what the fixed twin of a mistake gains, and keep nothing on a healthy job?

    python -m benchmarks.tune WORK_FOLDER [--only PATTERN]

The jobs are those of benchmarks.mistakes. After a job is tuned, a bench of its own compares the tuned job
with its twin, which gives the twin's gain. What the folder already holds is reused. Use two idle cores.
"""

import json
import os
import re
import sys
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from benchmarks.workloads import harness
from benchmarks.workloads.mistake_cases import HEALTHY, MISTAKES
from tests.support.forked_launches import ForkedLaunches
from tests.support.places import ROOT
from tracekit.bench.plan import Settings, Variant
from tracekit.bench.rounds import compare
from tracekit.tune.report import tune_json
from tracekit.tune.search import tune
from tracekit_collectors.protocol.overrides import OVERRIDES_VARIABLE, Overrides

TARGET = 0.9
STEPS = 8  # per launch
TWIN_ROUNDS = 4
JOB = Path(__file__).parent / "workloads" / "script_job.py"
# The fields of a `Script` whose mistake is undone by a setting, and by no change to the program.
SETTINGS = {
    *("loader_workers", "threads", "bucket_mb", "fused_optimizer", "collect_garbage"),
    *("detect_anomaly", "distributed_debug", "find_unused_parameters"),
    *("sync_every_microbatch", "reshard_every_microbatch", "checkpoint_activations"),
}
PRELOADED = [f"transformers.models.{name}.modeling_{name}" for name in ("bert", "llama", "resnet")]


def command(script):
    return [sys.executable, str(JOB), json.dumps(asdict(script))]


def measure(script, twin, work, start):
    """The report of `tune`, and the twin's step over the tuned job's."""

    def tell(message):
        with (work / "progress.log").open("a") as log:
            print(message, file=log)

    tuning = tune(command(script), Settings(steps=STEPS), tell, start=start)
    if tuning.interrupted:
        raise KeyboardInterrupt
    result = {"tune": tune_json(tuning), "load": os.getloadavg()[0]}
    if twin is not None:
        kept = {trial.proposal.setting: trial.proposal.value for trial in tuning.kept}
        tuned = Variant("tuned", command(script), {OVERRIDES_VARIABLE: Overrides(kept, os.devnull).to_json()})
        settings = Settings(steps=STEPS, most_rounds=TWIN_ROUNDS)
        bench = compare([tuned, Variant("twin", command(twin))], settings, tell, start=start)
        if bench.interrupted:
            raise KeyboardInterrupt
        compared = bench.results[1]
        result["twin"] = {"ratio": compared.ratio, "low": compared.ratio_low, "high": compared.ratio_high}
    return result


def measure_missing(jobs, args):
    deadline = time.monotonic() + args.seconds
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    for under_trainer in (
        False,
        True,
    ):  # A job that has imported the Trainer may be taken for one of its own.
        missing = [
            name
            for name, (script, _) in jobs.items()
            if (script.loop == "trainer") == under_trainer
            and (args.recollect or not (args.work / f"{name}.json").exists())
        ]
        if not missing or time.monotonic() > deadline:
            continue
        preloaded = [*PRELOADED, "transformers.trainer" if under_trainer else "torch.distributed.fsdp"]
        with closing(ForkedLaunches(args.python, preloaded)) as start:
            for name in missing:
                if time.monotonic() < deadline:
                    result = measure(*jobs[name], args.work, start)
                    (args.work / f"{name}.json").write_text(json.dumps(result, indent=1))


def tried(report):
    trials = (f"{trial['setting']} {trial['outcome']}" for trial in report["trials"])
    return report["problem"] or ", ".join(trials) or "nothing tried"


def judge(results):
    """Prints a row for each job and the totals, and returns whether the targets are met."""
    gains, kept_on_healthy = [], []
    print(f"{'':31} {'tune':>5} {'twin':>5} share  twin over tuned")
    for name, result in results.items():
        report, twin = result["tune"], result.get("twin")
        if twin is None:
            kept_on_healthy.append(bool(report["edits"] or report["problem"]))
            print(f"{name:31} {'MISS' if kept_on_healthy[-1] else 'ok':>5}  {tried(report)}")
        elif twin["high"] is None:
            gains.append((0.0, 1.0))
            print(f"{name:31} could not be timed; {tried(report)}")
        else:
            ratio = report["ratio"] or 1
            own, twins = 1 - ratio, 1 - ratio * twin["ratio"]
            has_gain = own > 0 or twin["high"] < 1
            gains += [(own, twins)] if has_gain else []
            share = f"{own / twins:5.0%}" if has_gain and twins > 0 else f"{'-':>5}"
            interval = f"{twin['ratio']:.2f} ({twin['low']:.2f} to {twin['high']:.2f})"
            print(f"{name:31} {own:5.0%} {twins:5.0%} {share}  {interval}  {tried(report)}")
    share = sum(own for own, _ in gains) / sum(twins for _, twins in gains) if gains else 1
    reached = sum(own >= TARGET * twins for own, twins in gains)
    if gains:
        print(
            f"\nA share of - means that neither tune nor the twin proved a gain. Of the other {len(gains)},"
        )
        print(
            f"tune gains {share:.0%} of what the twins gain in all, and at least {TARGET:.0%} in {reached}."
        )
    print(f"healthy jobs on which it kept a setting: {sum(kept_on_healthy)} of {len(kept_on_healthy)}")
    return share >= TARGET and not any(kept_on_healthy)


def main():
    parser = harness.work_parser(__doc__)
    parser.add_argument("--only", default="", metavar="PATTERN", help="jobs whose name matches this regex")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no job after this long")
    parser.add_argument("--python", default=sys.executable, help="the jobs' Python, which has transformers")
    args = parser.parse_args()
    jobs = {one.name: (one.script, one.fixed) for one in MISTAKES if one.settings.keys() <= SETTINGS}
    jobs |= {name: (script, None) for name, script in HEALTHY.items()}
    jobs = {name: job for name, job in jobs.items() if re.search(args.only, name)}
    if not jobs:
        parser.error("no job matches")
    args.work.mkdir(parents=True, exist_ok=True)
    measure_missing(jobs, args)
    files = {name: args.work / f"{name}.json" for name in jobs}
    results = {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}
    passed = args.collect_only or judge(results)
    if len(results) < len(jobs):
        print(f"{len(jobs) - len(results)} jobs are left. Run this again to go on.", file=sys.stderr)
        return 2
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
