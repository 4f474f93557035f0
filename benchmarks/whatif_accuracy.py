"""How close is `tracekit whatif` to really making the repair?

    python -m benchmarks.whatif_accuracy WORK_FOLDER

Each job runs twice under the same profiling, with its fault and repaired. The prediction comes from the
first run's traces, and the actual step time from the second run's own clock. It passes if the real pairs'
mean error is at most 3% and their worst at most 10%. Simulated pairs are reported apart.
"""

import math
import sys
from statistics import fmean

from benchmarks.workloads import harness
from benchmarks.workloads.whatif_pairs import PAIRS

MEAN_TARGET, WORST_TARGET = 0.03, 0.10


def folder_of(pair, work, side):
    return harness.folder_of(pair, work) / side


def judge(pair, work):
    """Print the pair's row, and return the size of its prediction's relative error."""
    before, after = (harness.mean_step_us(folder_of(pair, work, side)) for side in ("before", "after"))
    row = f"{pair.name:26} {before / 1000:7.1f} {after / 1000:7.1f}"
    try:
        answer = harness.ask("whatif", folder_of(pair, work, "before") / "traces", *pair.options.split())
    except Exception as error:  # one crash should not hide the other pairs
        print(f"{row} {error!r}")
        return math.inf
    miss = answer["predicted_step_us"] / after - 1
    times = (f"{answer[f'{key}_step_us'] / 1000:9.1f}" for key in ("measured", "replayed", "predicted"))
    print(row, *times, f"{miss:+7.1%}  {pair.options}")
    return abs(miss)


def main():
    args, pairs = harness.parse_args(__doc__, PAIRS)
    jobs = {folder_of(p, args.work, side): getattr(p, side) for p in pairs for side in ("before", "after")}
    harness.collect(jobs, args.recollect)
    if args.collect_only:
        return 0
    passed = True
    for title, simulated in [("real gloo pairs", False), ("simulated GPU pairs", True)]:
        if chosen := [pair for pair in pairs if pair.simulated == simulated]:
            print(f"{title + ', ms':26}  before   after  measured  replayed predicted   error")
            errors = [judge(pair, args.work) for pair in chosen]
            print(f"{len(errors)} {title}: mean error {fmean(errors):.1%}, worst {max(errors):.1%}\n")
            passed &= simulated or (fmean(errors) <= MEAN_TARGET and max(errors) <= WORST_TARGET)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
