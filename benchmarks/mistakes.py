"""Does tracekit name an ordinary mistake, its line and its cost?

    python -m benchmarks.mistakes WORK_FOLDER [--no-rules]

Each mistake is made in a real job, which is traced. The job is then timed without the profiler, as it is
and with the advice taken. What the folder already holds is reused, so the traces can be scored again.
Collect on two otherwise idle cores: a busy machine adds real faults.

With --no-rules, every naming rule is off, so only hotspots remain. The guilty line must still come first.
"""

import hashlib
import json
import re
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import tracekit
from benchmarks.workloads import harness
from benchmarks.workloads.mistake_cases import HEALTHY, MISTAKES
from tracekit.loaded import hotspots_of

TARGETS = {"cause first": 0.9, "line right": 0.9, "gain as predicted": 0.8}
TARGET_WITHOUT_RULES = 0.8
TOLERANCE = 0.2  # of the predicted gain
# Every job has some host overhead and some exposed communication. These kinds say how much, and no more.
SYMPTOMS = {"host_bound", "exposed_comm"}
PROGRAM = Path(__file__).parent / "workloads" / "finetuning.py"
MARK = re.compile(r"# at: (\w+)$")


@dataclass
class Score:
    """Each result is None where it does not apply."""

    results: dict[str, bool | None]
    text: str


def folder_of(work, *scripts):
    """One script is traced, and two are timed against each other."""
    digest = hashlib.sha256(repr(scripts).encode()).hexdigest()[:12]
    return work / ("traced" if len(scripts) == 1 else "timed") / digest


def disturbance(work, *scripts):
    """The share of the cores that other processes took during a job; infinite if it has not run."""
    noted = folder_of(work, *scripts) / "disturbance.json"
    return json.loads(noted.read_text()) if noted.exists() else float("inf")


def collect(work, mistakes, healthy, args):
    """Returns whether all jobs have run."""
    jobs = []
    if "traces" in args.collect:
        jobs += [(script,) for script in [*healthy.values(), *(one.script for one in mistakes)]]
    if "reruns" in args.collect:
        jobs += [(one.script, one.fixed) for one in mistakes]
    missing = [job for job in jobs if args.recollect or disturbance(work, *job) > args.disturbed]
    if not missing:
        return True
    from benchmarks.workloads import forked_jobs  # torch takes seconds to import

    deadline = time.monotonic() + args.seconds
    for done, job in enumerate(sorted(missing, key=lambda job: job[0].loop == "trainer")):
        if time.monotonic() > deadline:
            print(f"{len(missing) - done} jobs are left. Run this again to go on.", file=sys.stderr)
            return False
        run = forked_jobs.trace if len(job) == 1 else forked_jobs.time_in_turns
        run(*job, folder_of(work, *job))
        shutil.copy(PROGRAM, folder_of(work, *job))  # its lines may have moved by the time that it is scored
    return True


def findings_of(work, script, with_rules=True):
    """The findings, each with its saving as a `share` of the profiled step."""
    run = tracekit.load(folder_of(work, script) / "traces", jobs=1)
    findings = run.findings() if with_rules else hotspots_of(run)
    return findings.assign(share=findings["saving_us"] / run.ledger()["step_us"].mean()).to_dict("records")


def real_gain(work, mistake):
    """The share of the step that the fix saves, as the median over the turns. None if it was not timed."""
    clock = folder_of(work, mistake.script, mistake.fixed) / "clock.json"
    if not clock.exists():
        return None
    return median(1 - after / before for before, after in json.loads(clock.read_text()))


def marks_in(source):
    """The name in each `# at:` comment of a program, by line number."""
    found = (MARK.search(line) for line in source.splitlines())
    return {number: mark[1] for number, mark in enumerate(found, 1) if mark}


def is_marked(work, mistake, site):
    marks = marks_in((folder_of(work, mistake.script) / PROGRAM.name).read_text())
    return Path(site["file"]).name == PROGRAM.name and marks.get(site["line"]) in mistake.lines


def is_named(mistake, finding):
    wanted = {"kind": mistake.kind, "cause": mistake.cause, "ranks": mistake.ranks}
    return all(value in (None, finding[key]) for key, value in wanted.items())


def score(work, mistake):
    """The line and the gain are those of the finding that names the mistake, wherever it stands."""
    findings = findings_of(work, mistake.script)
    named = (one for one in findings if is_named(mistake, one))
    finding = next(named, None)
    real = real_gain(work, mistake)
    results = {
        "cause first": finding is not None and finding is findings[0],
        "line right": False if mistake.lines else None,
        "gain as predicted": None if real is None else False,
    }
    notes = [] if real is None else [f"real {real:.0%}"]
    if finding:
        site = next(iter(finding["sites"]), None)
        if mistake.lines:
            results["line right"] = bool(site) and is_marked(work, mistake, site)
            notes += [f"line {site and site['line']}"] if not results["line right"] else []
        is_advised = bool(re.search(mistake.advice, finding["advice"]))
        notes += [] if is_advised else ["the advice is another"]
        if real is not None and is_advised:
            results["gain as predicted"] = is_as_predicted(real, finding)
    return Score(results, "; ".join([describe(findings), *notes]))


def is_as_predicted(real, finding):
    predicted = finding["share"]
    is_under_ceiling = finding["saving_basis"] == "bound" and 0 < real <= predicted
    return is_under_ceiling or abs(real - predicted) <= TOLERANCE * predicted


def describe(findings):
    limits = {"replay": "", "bound": "a ceiling of ", "estimate": "about "}
    texts = [f"{one['kind']} {limits[one['saving_basis']]}{one['share']:.0%}" for one in findings[:3]]
    return ", ".join(texts) or "no finding"


def judge(work, mistakes, healthy):
    """Prints a row for each job and the totals, and returns whether the targets are met."""
    marks = {True: "ok", False: "MISS", None: "-"}
    print(f"{'':31} cause line gain")
    scores = []
    for mistake in mistakes:
        scores.append(score(work, mistake))
        columns = " ".join(f"{marks[result]:4}" for result in scores[-1].results.values())
        print(f"{mistake.name:32} {columns} {scores[-1].text}")
    false_causes = 0
    for name, script in healthy.items():
        findings = findings_of(work, script)
        is_clear = all(finding["kind"] in SYMPTOMS for finding in findings)
        false_causes += not is_clear
        print(f"{name:32} {marks[is_clear]:14} {describe(findings)}")

    shares = [disturbance(work, script) for script in [*healthy.values(), *(one.script for one in mistakes)]]
    print(
        f"\nother processes took {median(shares):.0%} of the cores while tracing (at most {max(shares):.0%})"
    )
    print(f"healthy jobs with a false cause: {false_causes} of {len(healthy)}")
    passed = not false_causes
    for title, target in TARGETS.items():
        results = [one.results[title] for one in scores if one.results[title] is not None]
        print(f"{title}: {sum(results)} of {len(results)}")
        passed &= sum(results) >= target * len(results)
    return passed


def judge_without_rules(work, mistakes, healthy):
    """Prints a row for each job that has a guilty line or none, and returns whether the targets are met."""
    right = []
    for mistake in filter(lambda one: one.lines, mistakes):
        findings = findings_of(work, mistake.script, with_rules=False)
        site = next(iter(findings[0]["sites"]), None) if findings else None
        right.append(bool(site) and is_marked(work, mistake, site))
        print(f"{mistake.name:32} {'ok' if right[-1] else 'MISS':4} {describe(findings)} {site or ''}")
    with_a_hotspot = 0
    for name, script in healthy.items():
        findings = findings_of(work, script, with_rules=False)
        with_a_hotspot += bool(findings)
        print(f"{name:32} {'MISS' if findings else 'ok':4} {describe(findings)}")
    print(f"\nguilty line first: {sum(right)} of {len(right)}")
    print(f"healthy jobs with a hotspot: {with_a_hotspot} of {len(healthy)}")
    return not with_a_hotspot and sum(right) >= TARGET_WITHOUT_RULES * len(right)


def main():
    parser = harness.work_parser(__doc__)
    parser.add_argument("--only", default="", metavar="PATTERN", help="jobs whose name matches this regex")
    stages = ["traces", "reruns"]
    parser.add_argument(
        "--collect", nargs="*", choices=stages, default=stages, help="what to run, if missing"
    )
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no job after this long")
    parser.add_argument(
        "--disturbed",
        type=float,
        default=1,
        metavar="SHARE",
        help="run a job again if other processes took more than this share of the machine",
    )
    parser.add_argument("--no-rules", action="store_true", help="score with every naming rule switched off")
    args = parser.parse_args()
    mistakes = [one for one in MISTAKES if re.search(args.only, one.name)]
    healthy = {name: script for name, script in HEALTHY.items() if re.search(args.only, name)}
    if not mistakes and not healthy:
        parser.error("no job matches")
    if not collect(args.work, mistakes, healthy, args):
        return 2
    chosen_judge = judge_without_rules if args.no_rules else judge
    return 0 if args.collect_only or chosen_judge(args.work, mistakes, healthy) else 1


if __name__ == "__main__":
    sys.exit(main())
