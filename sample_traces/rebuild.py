"""Rebuild the sample traces: `python sample_traces/rebuild.py [NAME...]`, with the `dev` extra.

It needs a quiet machine, and refuses a recording that other processes disturbed or whose steps scatter.
"""

import gzip
import json
import os
import re
import shutil
import socket
import statistics
import sys
import tempfile
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import tracekit  # noqa: E402
from tests.support import simulator as sim  # noqa: E402
from tests.support.collected import TORCHRUN, collect_example  # noqa: E402

LIMIT_BYTES = 5_000_000
MOST_SCATTER = 0.2  # from the shortest recorded step to the longest, as a share of their median
MOST_BY_OTHERS = 0.1  # of the CPU time that was used during a recording
TRIES = 3
ABSOLUTE_PATH = re.compile(r"(?<![\w.)\]])/(?:[\w.@+-]+/)+(?=[\w.@+-])")

# folder: the example, and its number of ranks under torchrun
REAL = {
    "ddp": ("ddp.py --batch 2048", 2),
    "ddp_slow_rank": ("ddp.py --batch 256 --slow-rank 2 --slow-ms 80", 4),
    "distill": ("distill.py", None),
    "dispatch_bound": ("dispatch_bound.py", None),
    "fsdp_overlap": ("fsdp_overlap.py", 2),
    "pipeline_1f1b": ("pipeline.py --schedule 1F1B --batch 512", 2),
    "zero": ("zero.py --batch 2048", 2),
}
SIMULATED = sim.Job(
    sim.FSDP(ranks=8, comm_ms=5),
    sim.Model(layers=8, forward_ms=8, backward_ms=16, kernels=8, optimizer_ms=6),
    faults=[sim.SlowLoader(4), sim.SlowLoader(45, ranks=[5])],
    steps=4,
    jitter=0.02,
    recording=sim.Recording(sync_events=True),
)


def scrubbed(value):
    """`value` without this machine's name, and with only the last part of each absolute path."""
    if isinstance(value, dict):
        return {key: scrubbed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [scrubbed(item) for item in value]
    if isinstance(value, str):
        return "localhost" if value == socket.gethostname() else ABSOLUTE_PATH.sub("", value)
    return value


def scrub(folder):
    manifest = scrubbed(json.loads((folder / "manifest.json").read_text()))
    for file in (file for rank in manifest["ranks"].values() for file in rank["files"]):
        for part in filter(None, (file, file.get("dataflow"))):
            path = folder / part["path"]
            text = json.dumps(scrubbed(json.loads(gzip.decompress(path.read_bytes()))))
            part["bytes"] = path.write_bytes(gzip.compress(text.encode(), mtime=0))
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
    for path in folder.glob("live/*/*"):
        if (text := path.read_text()).startswith("{"):
            path.write_text("\n".join(json.dumps(scrubbed(json.loads(line))) for line in text.splitlines()))


def cpu_seconds():
    """So far: those of the whole machine, and those of the commands that we ran."""
    machine, own = psutil.cpu_times(), os.times()
    return machine.user + machine.system + machine.nice, own.children_user + own.children_system


def noise(step_us, machine_seconds, own_seconds):
    """Why a recording is no fit sample; '' if it is one."""
    by_others = 1 - own_seconds / machine_seconds
    if by_others > MOST_BY_OTHERS:
        return f"other processes used {by_others:.0%} of the CPU time"
    scatter = (max(step_us) - min(step_us)) / statistics.median(step_us)
    return f"its steps differ by {scatter:.0%}" if scatter > MOST_SCATTER else ""


def record(name, folder):
    if name not in REAL:
        sim.simulate(SIMULATED, folder)
        return
    for _ in range(TRIES):
        shutil.rmtree(folder, ignore_errors=True)
        before = cpu_seconds()
        collect_example(folder, *REAL[name], launcher=TORCHRUN)
        used = [after - earlier for after, earlier in zip(cpu_seconds(), before, strict=True)]
        steps = tracekit.load(folder, cache=False).steps()
        if not (why := noise(steps.groupby("step")["duration_us"].mean().tolist(), *used)):
            scrub(folder)
            return
        print(f"{name} is noisy: {why}")
    raise SystemExit(f"{name} was noisy {TRIES} times, so it stays as it was. Use a quieter machine.")


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main():
    every = [*REAL, "simulated_fsdp_8gpu"]
    if unknown := set(sys.argv[1:]) - set(every):
        raise SystemExit(f"There is no sample {', '.join(unknown)}. Choose among {', '.join(every)}.")
    for name in sys.argv[1:] or every:
        print(f"collecting {name}")
        with tempfile.TemporaryDirectory() as scratch:
            fresh = Path(scratch) / name
            record(name, fresh)
            size = bytes_in(HERE) - bytes_in(HERE / name) + bytes_in(fresh)
            if size > LIMIT_BYTES:
                raise SystemExit(f"the samples would take {size} bytes, and the limit is {LIMIT_BYTES}")
            shutil.rmtree(HERE / name, ignore_errors=True)
            shutil.copytree(fresh, HERE / name)


if __name__ == "__main__":
    main()
