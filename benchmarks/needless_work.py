"""Does tracekit find the work that need not be done, and only that?

    python -m benchmarks.needless_work WORK_FOLDER

There are four sets of real jobs: those with one needless piece of work and a fixed twin, healthy ones, untidy
ones with several faults, and bugs from public trackers. They need transformers, PEFT and Lightning. What the
folder already holds is reused, so the traces can be scored again. Collect on two otherwise idle cores.
"""

import json
import math
import re
import sys
from dataclasses import replace
from statistics import median

import tracekit
from benchmarks.workloads import forked_jobs, harness
from benchmarks.workloads.program import Program, cases, losses
from benchmarks.workloads.program_advice import CAUSES, EDITS
from tracekit_collectors.protocol.options import Options

KINDS = {"unused_compute", "repeated_compute", "padding", "duplicate_data"}
TARGETS = {
    "kind and line first": 0.9,
    "gain as promised": 0.8,
    "twin's loss the same": 1,
    "healthy and left alone": 1,
    "untidy and tidied": 1,
    "public cause and line first": 0.7,
}
TOLERANCE = 0.2  # of the promised gain
LOSS_TOLERANCE = 1e-3  # relative: a twin may add up the same numbers in another order
TIDIED = 0.8  # of the twin's gain
PACE = (3, 2)  # turns in each order, and steps per turn


class Recordings:
    """Runs a job when it is first asked for."""

    def __init__(self, args):
        self.work, self.afresh = args.work, args.recollect
        self.may_time = not args.no_reruns
        self.made = set()

    def _is_missing(self, folder):
        is_missing = not (folder / "disturbance.json").exists() or (self.afresh and folder not in self.made)
        self.made.add(folder)
        return is_missing

    def traces(self, program):
        folder = self.work / "traced" / program.label
        if self._is_missing(folder):
            forked_jobs.trace(program, folder, active=Options.active)
        return folder / "traces"

    def findings(self, program):
        """Each has its saving as a `share` of the profiled step."""
        run = tracekit.load(self.traces(program), jobs=1)
        findings = run.findings()
        step_us = run.ledger()["step_us"].mean()
        return findings.assign(share=findings["saving_us"] / step_us).to_dict("records")

    def rerun(self, program, changed):
        """The share of the step that the change saves, and whether the losses stay; None if not timed."""
        folder = self.work / "timed" / changed.label
        if self.may_time and self._is_missing(folder):
            forked_jobs.time_in_turns(program, changed, folder, PACE)
        if not (folder / "clock.json").exists():
            return None, None
        gain = median(1 - after / before for before, after in json.loads((folder / "clock.json").read_text()))
        pairs = list(
            zip(*(losses(folder / "before-first" / one) for one in ("first", "second")), strict=True)
        )
        return gain, bool(pairs) and all(math.isclose(*pair, rel_tol=LOSS_TOLERANCE) for pair in pairs)


def describe(findings):
    def one(finding):
        ceiling = "at most " if finding["saving_basis"] == "bound" else ""
        share = "" if math.isnan(finding["share"]) else f" {ceiling}{finding['share']:.0%}"
        return finding["kind"] + share + "".join(f" at {site['line']}" for site in finding["sites"][:1])

    return ", ".join(map(one, findings)) or "no finding"


def points_first_at(program, finding):
    return any(program.name in program.marks_at(site) for site in finding["sites"][:1])


def needless(recordings, program):
    """The promise is that of the first finding of the right kind. `duplicate_data` makes none."""
    findings = recordings.findings(program)
    named = next((one for one in findings if one["kind"] == program.case["kind"]), None)
    gain, same_loss = recordings.rerun(program, replace(program, fixed=True))
    as_promised = None
    if gain is not None and program.case["kind"] != "duplicate_data":
        as_promised = named is not None and abs(gain - named["share"]) <= TOLERANCE * named["share"]
    results = {
        "kind and line first": named is not None and named is findings[0] and points_first_at(program, named),
        "gain as promised": as_promised,
        "twin's loss the same": same_loss,
    }
    return results, describe(findings) + ("" if gain is None else f"; real {gain:.0%}")


def healthy(recordings, program):
    findings = recordings.findings(program)
    kinds = {finding["kind"] for finding in findings}
    results = {"healthy and left alone": kinds.isdisjoint(KINDS), "no hotspot": "hotspot" not in kinds}
    return results, describe(findings)


def advises(program, finding, fault):
    """Whether it names the fault's kind or line, and advises the fault's edit."""
    name = f"{program.name}.{fault}"
    kind, advice = EDITS[name]
    is_named = finding["kind"] == kind or any(name in program.marks_at(site) for site in finding["sites"])
    return is_named and bool(re.search(advice, finding["advice"]))


def untidy(recordings, program):
    """In each round, every edit that a finding advises is made, until none is advised."""
    faults, followed, rounds = program.case["faults"], program, []
    while left := [fault for fault in faults if fault not in followed.fixes]:
        findings = recordings.findings(followed)
        advised = [fault for fault in left if any(advises(program, one, fault) for one in findings)]
        rounds.append(f"{describe(findings)} -> {', '.join(advised) or 'nothing'}")
        if not advised:
            break
        followed = replace(program, fixes=tuple(sorted({*followed.fixes, *advised})))
    twin_gain, _ = recordings.rerun(program, replace(program, fixed=True))
    gain = twin_gain
    if left:
        gain = recordings.rerun(program, followed)[0] if followed.fixes else 0
    text = f"{len(followed.fixes)} of {len(faults)} faults fixed"
    is_timed = None not in (gain, twin_gain)
    if is_timed:
        text += f", which gains {gain:.0%} of the step and {gain / twin_gain:.0%} of the twin's gain"
    results = {"untidy and tidied": gain >= TIDIED * twin_gain if is_timed else None}
    return results, "\n    ".join([text, *rounds])


def public(recordings, program):
    findings = recordings.findings(program)
    words = " ".join(first[key] for first in findings[:1] for key in ("title", "evidence", "advice"))
    has_cause = bool(re.search(CAUSES[program.name], words))
    has_line = bool(findings) and points_first_at(program, findings[0])
    results = {"public cause and line first": has_cause and has_line, "cause": has_cause, "line": has_line}
    return results, describe(findings)


JUDGES = {"needless": needless, "healthy": healthy, "untidy": untidy, "public": public}


def collect(recordings, programs):
    """What can be run before any is judged. Jobs that need fewer libraries run before those are imported."""

    def libraries(program):
        return [name in program.path.read_text() for name in ("lightning", "transformers")]

    for program in sorted(programs, key=libraries):
        recordings.traces(program)
        if program.group in ("needless", "untidy"):
            recordings.rerun(program, replace(program, fixed=True))


def judge(recordings, programs):
    """Prints a row for each job and the totals, and returns whether the targets are met."""
    marks, totals = {True: "ok", False: "MISS", None: "-"}, {}
    for program in programs:
        results, text = JUDGES[program.group](recordings, program)
        if not totals.keys() >= results.keys():
            print(f"\n{program.group}: {'; '.join(results)}")
        print(f"{program.name:23}", *(f"{marks[result]:4}" for result in results.values()), text, flush=True)
        for title, result in results.items():
            totals.setdefault(title, []).extend([] if result is None else [result])
    print()
    for title, results in totals.items():
        print(f"{title}: {sum(results)} of {len(results)}")
    return all(sum(results) >= TARGETS.get(title, 0) * len(results) for title, results in totals.items())


def main():
    parser = harness.work_parser(__doc__)
    parser.add_argument(
        "--only", default="", metavar="PATTERN", help="jobs whose SET/NAME matches this regex"
    )
    parser.add_argument("--no-reruns", action="store_true", help="time no further job against its twin")
    args = parser.parse_args()
    programs = [Program(group, name) for group in JUDGES for name in cases(group)]
    programs = [one for one in programs if re.search(args.only, f"{one.group}/{one.name}")]
    if not programs:
        parser.error("no job matches")
    recordings = Recordings(args)
    collect(recordings, programs)
    return 0 if args.collect_only or judge(recordings, programs) else 1


if __name__ == "__main__":
    sys.exit(main())
