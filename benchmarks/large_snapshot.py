"""Is a memory snapshot of 1 GB read within a minute and 4 GB?

    python -m benchmarks.large_snapshot WORK_FOLDER [--frames N]

The snapshot is generated, with the members that torch writes. A folder that holds it already is reused.
"""

import argparse
import multiprocessing
import pickle
import random
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

FILE_BYTES, MOST_SECONDS, MOST_BYTES = 10**9, 60, 4 * 10**9
STACKS, ALIVE = 500, 1000


def snapshot(blocks, frames):
    """As in torch's, each allocation and each release has a list of its own, of frames that all share."""
    draw = random.Random(0)
    known = [{"name": f"f{n}", "filename": f"/job/part{n % 40}.py", "line": n + 1} for n in range(5000)]
    stacks = [draw.sample(known, frames) for _ in range(STACKS)]
    trace = []

    def log(action, block):
        event = {"action": action, "addr": 2**46 + block % ALIVE * 2**24, "size": 512 * (1 + block % 9000)}
        event |= {"stream": 0, "time_us": 17 * 10**14 + 9 * len(trace), "compile_context": "N/A"}
        own = trace[-1]["frames"] if action == "free_completed" else list(stacks[block % STACKS])
        trace.append(event | {"user_metadata": "", "frames": own})

    for block in range(blocks + ALIVE):
        for action in ("free_requested", "free_completed") if block >= ALIVE else ():
            log(action, block - ALIVE)
        if block < blocks:
            log("alloc", block)
    segment = {"device": 0, "address": 2**46, "total_size": ALIVE * 2**24, "blocks": []}
    return {"segments": [segment], "device_traces": [trace]}


def write(path, frames):
    small, large = (len(pickle.dumps(snapshot(blocks, frames))) for blocks in (2000, 4000))
    whole = snapshot(2000 * FILE_BYTES // (large - small), frames)
    with path.open("wb") as file:
        pickle.dump(whole, file)


def analyze(path):
    """The seconds, and the most resident bytes of the command's processes together."""
    began, most = time.perf_counter(), 0
    command = psutil.Popen([sys.executable, "-m", "tracekit", "analyze", str(path)])
    while command.poll() is None:
        with suppress(psutil.Error):
            most = max(
                most, sum(one.memory_info().rss for one in (command, *command.children(recursive=True)))
            )
        time.sleep(0.1)
    if command.returncode:
        raise subprocess.CalledProcessError(command.returncode, "tracekit analyze")
    return time.perf_counter() - began, most


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--frames", type=int, default=60, help="in each stack; fewer make more events")
    args = parser.parse_args()
    path = args.work / f"frames{args.frames}.pickle"
    if not path.exists():
        args.work.mkdir(parents=True, exist_ok=True)
        writer = multiprocessing.Process(target=write, args=(path, args.frames))
        writer.start()
        writer.join()
    seconds, most = analyze(path)
    print(f"{path.stat().st_size / 1e9:.2f} GB: {seconds:.0f} s and {most / 1e9:.2f} GB")
    return 0 if seconds <= MOST_SECONDS and most <= MOST_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
