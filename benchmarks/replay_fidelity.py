"""For each run given: does the unchanged replay give the measured step, and how much of it is unexplained?

It also gives each run its own configuration, as far as `whatif` has options for it. That must give the
measured step too.

python -m benchmarks.replay_fidelity RUN...
"""

import argparse

import pandas as pd

import tracekit
from tracekit.job.comm.collective_costs import collective_costs
from tracekit.job.layout.pipeline import schedule
from tracekit.loaded import job_of
from tracekit.replay.rewrites.configuration import DoesNotApply
from tracekit.replay.rewrites.data_parallel import bucket_rows, data_parallel

DEFAULT_BUCKET_MB = 25


def own_configuration(job):
    """Each setting as the run has it. The bandwidth is that which `analyze` gives its largest collectives."""
    plan, group = schedule(job), data_parallel(job)
    rows = collective_costs(job).iloc[group.growing]
    bandwidth = rows["bus_gb_per_s"][rows["size_bytes"] == rows["size_bytes"].max()].median()
    bucket_mb = job.noted("settings").get("bucket_cap_mb", DEFAULT_BUCKET_MB)
    settings = {
        "microbatches": plan.microbatches,
        "schedule": plan.name,
        "data_parallel": group.degree,
        "bandwidth": round(float(bandwidth), 3) if pd.notna(bandwidth) else None,
        "bucket_mb": bucket_mb if len(bucket_rows(job)) else None,
    }
    return {name: value for name, value in settings.items() if value}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    for path in parser.parse_args().runs:
        try:
            run = tracekit.load(path)
            found = run.whatif(compute_speedup=1).iloc[0]
        except tracekit.TracekitError as error:
            print(error)
            continue
        measured = found["measured_step_us"]
        miss, unexplained = found["replayed_step_us"] / measured - 1, found["unexplained_us"] / measured
        print(f"{miss:+7.2%} off, {unexplained:6.1%} unexplained  {path}")
        for name, value in own_configuration(job_of(run)).items():
            try:
                own = run.whatif(**{name: value}).iloc[0]
                print(f"{own['predicted_step_us'] / measured - 1:+7.2%} off with {own['change']}")
            except DoesNotApply as error:
                print(f"    {error}")


if __name__ == "__main__":
    main()
