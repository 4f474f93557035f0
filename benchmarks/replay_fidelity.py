"""For each run given: does the unchanged replay give the measured step, and how much of it is unexplained?

python -m benchmarks.replay_fidelity RUN...
"""

import argparse

import tracekit


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    for path in parser.parse_args().runs:
        try:
            found = tracekit.load(path).whatif(compute_speedup=1).iloc[0]
        except tracekit.TracekitError as error:
            print(error)
            continue
        measured = found["measured_step_us"]
        miss, unexplained = found["replayed_step_us"] / measured - 1, found["unexplained_us"] / measured
        print(f"{miss:+7.2%} off, {unexplained:6.1%} unexplained  {path}")


if __name__ == "__main__":
    main()
