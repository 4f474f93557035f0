"""Does the top finding name the injected fault's kind, cause and ranks?

    python -m benchmarks.faults WORK_FOLDER

It passes if that holds for 95% of the faults, no healthy run is given a straggler, and each run with
lost kernels gets its warning and no finding. Collect on a quiet machine: a busy one adds real faults.
"""

import sys

from benchmarks.workloads import harness
from benchmarks.workloads.fault_cases import CASES, FAULTS, HEALTHY, LOST_KERNELS

TARGET = 0.95


def is_right(case, report):
    findings = report["findings"]
    if case in LOST_KERNELS:
        return not findings and "missing_device_events" in [warning["code"] for warning in report["warnings"]]
    if case.kind is None:
        return all(finding["kind"] != "straggler" for finding in findings)
    if not findings or findings[0]["kind"] != case.kind:
        return False
    named = sorted(findings[0]["ranks"])
    if case.ranks is None:
        return named in ([], [rank["rank"] for rank in report["ranks"]])
    return named == sorted(case.ranks) and case.cause in (None, findings[0].get("cause"))


def describe(kind, cause, ranks):
    return kind + (f"/{cause}" if cause else "") + (f" {list(ranks)}" if ranks else "")


def judge(case, work):
    try:
        report = harness.ask("analyze", harness.folder_of(case, work) / "traces")
    except Exception as error:  # one crash should not hide the other cases
        right, found = False, repr(error)
    else:
        right = is_right(case, report)
        found = "; ".join(
            f"{describe(f['kind'], f.get('cause'), f['ranks'])} {f['saving_us'] / 1000:.0f} ms"
            for f in report["findings"][: 1 if right else 3]
        )
    expected = (
        f"  (expected {describe(case.kind, case.cause, case.ranks)})" if case.kind and not right else ""
    )
    source = "simulated" if case.simulated else "real"
    print(f"{'ok   ' if right else 'WRONG'} {source:9} {case.name:26} {found or 'no finding'}{expected}")
    return right


def main():
    args, cases = harness.parse_args(__doc__, CASES)
    harness.collect({harness.folder_of(case, args.work): case.job for case in cases}, args.recollect)
    if args.collect_only:
        return 0
    results = [(case, judge(case, args.work)) for case in cases]
    passed = True
    print()
    for title, group, target in [
        ("faults found", FAULTS, TARGET),
        ("lost kernels warned of, with no finding", LOST_KERNELS, 1),
        ("healthy runs without a straggler", HEALTHY, 1),
    ]:
        every = [right for case, right in results if case in group]
        real = [right for case, right in results if case in group and not case.simulated]
        if every:
            print(f"{title}: {sum(every)} of {len(every)} (real runs: {sum(real)} of {len(real)})")
            passed &= sum(every) >= target * len(every)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
