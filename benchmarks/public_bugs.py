"""Does the first finding give the cause and the line of a bug from a public tracker?

    python -m benchmarks.public_bugs WORK_FOLDER [--python PATH]

The scripts in `workloads/programs/public_scripts` are model-written and model-labelled. `cases.json` links
each report, and has the words that name its cause. `FIXED=1` runs a script without its bug. They need
transformers, PEFT, Lightning and TensorBoard. Collect on idle cores. What the folder already holds is reused.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import tracekit
from benchmarks.workloads import harness

FOLDER = Path(__file__).parent / "workloads/programs/public_scripts"
TARGET = 7


def judge(script, words, findings):
    """Whether the first finding has the cause, and whether it points first at a line marked `# cause`."""
    if not findings:
        return False, False
    first, lines = findings[0], script.read_text().splitlines()
    marked = {f"{script.name}:{number}" for number, line in enumerate(lines, 1) if line.endswith("# cause")}
    has_cause = re.search(words, " ".join(first[key] for key in ("title", "evidence", "advice")))
    return bool(has_cause), any(str(site) in marked for site in first["sites"][:1])


def main():
    parser = harness.work_parser(__doc__)
    parser.add_argument("--python", default=sys.executable, help="the Python that runs the scripts")
    args, score = parser.parse_args(), 0
    for name, case in json.loads((FOLDER / "cases.json").read_text()).items():
        folder, script = args.work.resolve() / name, FOLDER / f"{name}.py"
        if args.recollect or not folder.exists():
            collect = [sys.executable, "-m", "tracekit", "collect", "--stop", "--no-analyze", "-o", folder]
            subprocess.run([*collect, "--", args.python, script], cwd=FOLDER, capture_output=True, check=True)
        if not args.collect_only:
            findings = tracekit.load(folder).findings().to_dict("records")
            has_cause, has_line = judge(script, case["words"], findings)
            score += has_cause and has_line
            print(f"{name:18} cause {has_cause!s:5} line {has_line!s:5}", *(one["id"] for one in findings))
    if args.collect_only:
        return 0
    print(f"cause and line first: {score} (target {TARGET})")
    return int(score < TARGET)


if __name__ == "__main__":
    sys.exit(main())
