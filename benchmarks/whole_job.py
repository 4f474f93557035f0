"""Does tracekit account for a whole job, with default options?

    python -m benchmarks.whole_job WORK_FOLDER [--only PATTERN] [--python PATH]

The jobs in `workloads/programs/whole_jobs` are model-written and model-labelled, and know nothing of
tracekit. They need transformers and Lightning. What the folder already holds is reused.

faulty   the first finding must point first at a line that is marked `# cause`
timed    each part of the wall time must be within 2% of the whole from the job's own timers
healthy  2,000 steps must give no finding from the logs. Findings of the window are listed beside that
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import tracekit
from benchmarks.workloads import harness
from tracekit.findings.finding import ENDING_KINDS, WHOLE_JOB_KINDS

FOLDER = Path(__file__).parent / "workloads/programs/whole_jobs"
TOLERANCE = 0.02
# Our parts, and the job's timers that cover the same time.
SAME_TIME = {
    "start_up": (["start_up"], ["imports", "loading"]),
    "steps": (["training", "profiling", "stalls"], ["training_steps"]),
    **{part: ([part], [part]) for part in ("evaluation", "generation", "checkpoints")},
}


def record(name, case, folder, python):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    ranks = case.get("ranks", 1)
    launcher = (
        ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks > 1 else []
    )
    collect = [sys.executable, "-m", "tracekit", "collect", "--no-analyze", "-o", folder / "run", "--"]
    job = subprocess.run(
        [*collect, python, *launcher, f"{name}.py"], cwd=FOLDER, capture_output=True, text=True
    )
    if job.returncode:
        sys.exit(f"{name} failed:\n{job.stderr[-2000:]}")
    (folder / "output.txt").write_text(job.stdout)


def describe(findings):
    return ", ".join(one["kind"] + "".join(f" at {site}" for site in one["sites"][:1]) for one in findings)


def judge_faulty(name, run, _output):
    lines = (FOLDER / f"{name}.py").read_text().splitlines()
    causes = {f"{name}.py:{number}" for number, line in enumerate(lines, 1) if line.endswith("# cause")}
    findings = run.findings().to_dict("records")
    is_first = bool(findings) and any(str(site) in causes for site in findings[0]["sites"][:1])
    return is_first, describe(findings) or "no finding"


def judge_timed(_name, run, output):
    timers = json.loads(re.search(r"^TIMERS (.*)", output, re.MULTILINE)[1])
    seconds = run.wall_time().set_index("part")["time_us"] / 1e6
    errors = {
        part: (seconds[ours].sum() - sum(map(timers.get, theirs))) / seconds.sum()
        for part, (ours, theirs) in SAME_TIME.items()
    }
    untimed = (2 * timers["total"] - sum(timers.values())) / seconds.sum()
    detail = ", ".join(f"{part} {error:+.1%}" for part, error in errors.items())
    return max(map(abs, errors.values())) <= TOLERANCE, f"{detail}; its timers leave out {untimed:.1%}"


def judge_healthy(_name, run, _output):
    findings, changes = run.findings().to_dict("records"), run.step_changes()["description"]
    alarms = [one for one in findings if one["kind"] in (*WHOLE_JOB_KINDS, *ENDING_KINDS)]
    busy = sum("waiting for cores" in text for text in changes)
    return (
        not alarms,
        f"{describe(findings) or 'no finding'}; {len(changes)} changes, {busy} of them busy cores",
    )


JUDGES = {"faulty": judge_faulty, "timed": judge_timed, "healthy": judge_healthy}


def main():
    parser = harness.work_parser(__doc__)
    parser.add_argument("--only", default="", metavar="PATTERN", help="jobs whose name or set matches")
    parser.add_argument("--python", default=sys.executable, help="the interpreter that runs the jobs")
    args = parser.parse_args()
    scores = {}
    for name, case in json.loads((FOLDER / "cases.json").read_text()).items():
        folder = args.work.absolute() / name
        if not re.search(args.only, f"{case['set']} {name}"):
            continue
        if args.recollect or not (folder / "output.txt").exists():
            record(name, case, folder, args.python)
        if not args.collect_only:
            run = tracekit.load(folder / "run", jobs=1, cache=False)
            holds, detail = JUDGES[case["set"]](name, run, (folder / "output.txt").read_text())
            scores.setdefault(case["set"], []).append(holds)
            print(f"{'ok  ' if holds else 'MISS'} {name:21} {detail}", flush=True)
    for name, results in scores.items():
        print(f"{name}: {sum(results)} of {len(results)}")
    sys.exit(not all(map(all, scores.values())))


if __name__ == "__main__":
    main()
