"""Whether `tracekit collect` publishes the files of many ranks in time linear in their number.

    python benchmarks/publish.py [--ranks 1024 16384]

The ranks are simulated: each has staged one tiny trace, so that the bookkeeping is all that is timed. They
belong to one collector, as under `tracekit collect -- srun ...`, or to one collector per node of eight ranks,
which take turns in this process. Exits 1 if a rank of the largest job costs over twice one of the smallest.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from tracekit.collect.publish import Publisher
from tracekit_collectors.protocol.options import Options
from tracekit_collectors.protocol.status import Status

RANKS_PER_NODE = 8
MOST_GROWTH = 2.0  # With 16 times the ranks, quadratic time would make it 16.


def staged_collector(output: Path, ranks: range, world_size: int) -> Publisher:
    publisher = Publisher(output, Options(active=1), ["simulated"], print, run_id="benchmark")
    publisher.staging.release()  # Thousands of collectors in one process would run out of file descriptors.
    for rank in ranks:
        status = Status(str(publisher.staging.path), "simulated")
        window = {"iteration": 4, "trained": True, "steps": [3], "spans": [], "metadata": {}}
        status.add_window(window, lambda path: Path(path).write_text('{"traceEvents": []}'))
        status.fields.update(rank=rank, world_size=world_size, job_key="job", step_rule="optimizer")
        status.fields.update(steps=4, ready=1, needed=4, calls={})
        status.write()
    return publisher


def cpu_seconds(world_size: int, ranks_per_collector: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "profilers"
        publishers = [
            staged_collector(output, range(first, min(first + ranks_per_collector, world_size)), world_size)
            for first in range(0, world_size, ranks_per_collector)
        ]
        began = time.process_time()
        for publisher in publishers:
            publisher.make_room()
            publisher.publish_ready()
        for publisher in publishers:
            publisher.finish(0)
        spent = time.process_time() - began
        ranks = json.loads((output / "manifest.json").read_bytes())["ranks"].values()
        listed = sum((output / file["path"]).is_file() for rank in ranks for file in rank["files"])
        if listed != world_size:
            sys.exit(f"The manifest lists {listed} files, not {world_size}.")
    return spent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, nargs="+", default=[1024, 16384])
    sizes = sorted(parser.parse_args().ranks)
    linear = True
    print(f"{'collectors':<12} {'ranks':>7} {'CPU seconds':>12} {'ms per rank':>12}")
    for label, ranks_per_collector in (("one", sizes[-1]), ("one per node", RANKS_PER_NODE)):
        per_rank = []
        for size in sizes:
            seconds = cpu_seconds(size, ranks_per_collector)
            per_rank.append(seconds / size)
            print(f"{label:<12} {size:>7,} {seconds:>12.1f} {1000 * per_rank[-1]:>12.2f}", flush=True)
        linear &= per_rank[-1] <= MOST_GROWTH * per_rank[0]
    return 0 if linear else 1


if __name__ == "__main__":
    sys.exit(main())
