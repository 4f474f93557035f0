"""Does tracekit name the line of a leak or an overrun, and leave healthy jobs alone?

    python -m benchmarks.memory_faults WORK_FOLDER

Each job sets a real limit on its own memory, and runs under `tracekit collect` with the default options. A
model wrote the jobs and their answers, in the shapes of public reports. What the folder holds is reused.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import tracekit
from benchmarks.workloads import harness
from benchmarks.workloads.program import FOLDER, cases

KINDS = {"leak": {"out_of_memory", "memory_growth"}, "overrun": {"out_of_memory"}, "healthy": set()}
TARGETS = {"named with the line": 7 / 8, "healthy and left alone": 1}


def collect(name, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    command = [sys.executable, "-m", "tracekit", "collect", "--no-analyze", "--", sys.executable]
    with (folder / "job.log").open("w") as log:
        subprocess.call([*command, FOLDER / "memory" / f"{name}.py"], cwd=folder, stdout=log, stderr=log)


def judge(name, case, folder):
    """A fault counts if it gets the right kinds, and the first site of each is a line that is to blame."""
    findings = tracekit.load(folder / "profilers", jobs=1).findings()
    found = findings[findings["kind"].isin(["crash", *KINDS["leak"]])].to_dict("records")
    firsts = [(Path(site["file"]).stem, site["line"]) for one in found for site in one["sites"][:1]]
    has_lines = len(firsts) == len(found) and all(
        stem == name and line in case["lines"] for stem, line in firsts if "lines" in case
    )
    is_right = {one["kind"] for one in found} == KINDS[case["kind"]] and has_lines
    print(
        f"{name:18} {case['kind']:8} {'ok' if is_right else 'MISS':5}",
        *(f"\n    {one['title']}" for one in found),
        flush=True,
    )
    return is_right


def main():
    parser = harness.work_parser(__doc__)
    parser.add_argument(
        "--only", default="", metavar="PATTERN", help="jobs whose KIND/NAME matches this regex"
    )
    args = parser.parse_args()
    results = {title: [] for title in TARGETS}
    for name, case in cases("memory").items():
        if not re.search(args.only, f"{case['kind']}/{name}"):
            continue
        if args.recollect or not (args.work / name).exists():
            collect(name, args.work / name)
        if not args.collect_only:
            title = "healthy and left alone" if case["kind"] == "healthy" else "named with the line"
            results[title].append(judge(name, case, args.work / name))
    for title, marks in results.items():
        print(f"{title}: {sum(marks)} of {len(marks)}")
    return int(any(sum(marks) < TARGETS[title] * len(marks) for title, marks in results.items()))


if __name__ == "__main__":
    sys.exit(main())
