"""Checks tracekit on this machine's GPU, and prints a table that can go into a bug report.

    python -m benchmarks.gpu_check [--only JOB...] [--work FOLDER]

Each job runs without tracekit, and then under `tracekit collect` in a process of its own. A job with an
injected fault also runs with the fault fixed, which gives the real gain. Without a GPU, the jobs that make
sense on a CPU run there. Use an idle machine. Exits 1 if a check fails.
"""

import argparse
import json
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import tracekit
from benchmarks.gpu_check import checks, gains, memory, peak
from benchmarks.gpu_check.checks import Outcome

JOBS_SCRIPT = Path(__file__).with_name("jobs.py")
SKIPPED_STEPS = 10
RECORDED_STEPS = [13, 14, 15]  # after the default two steps of waiting and one of warm-up
# No job starts after this, and none runs past it, so that these jobs stay under eight minutes.
BUDGET_SECONDS = 430
LAUNCH_SECONDS = 180  # enough for a first compilation
ENDING_SECONDS = 10
ON_THEIR_OWN = {"memory": memory.outcomes, "peak": peak.outcomes}  # These have their own jobs and checks.
LATE_RANK = 1  # as in jobs.late_rank
FAULT_KINDS = ("data_loading", "host_sync", "exposed_copies")  # that a healthy job must not be accused of


@dataclass(frozen=True)
class Case:
    name: str
    function: str  # in jobs.py
    ranks: int = 1
    backend: str = "gloo"  # between several ranks. NCCL refuses two ranks on one GPU.
    gpus_needed: int = 0
    finding: str | None = None  # the kind of its injected fault
    stop: bool = False

    @property
    def plain_label(self):
        """Cases with the same one share their launch without tracekit."""
        return f"plain_{self.ranks}_{self.backend}"

    @property
    def plain_jobs(self):
        if self.name in ON_THEIR_OWN:
            return []
        return [self.function, f"{self.function}+fixed"] if self.finding else [self.function]


ON_TWO_GPUS = {"ranks": 2, "backend": "nccl", "gpus_needed": 2}
# The graphs come last: a capture that fails can spoil CUDA for the rest of the process.
CASES = [
    Case("ddp", "ddp"),
    Case("ddp_two_ranks", "ddp", ranks=2),
    Case("fsdp2", "fsdp2"),
    Case("ddp_nccl", "ddp", **ON_TWO_GPUS),
    Case("fsdp2_nccl", "fsdp2", **ON_TWO_GPUS),
    Case("late_rank_nccl", "late_rank", finding="straggler", **ON_TWO_GPUS),
    Case("slow_loader", "slow_loader", finding="data_loading"),
    Case("item_in_loop", "item_in_loop", gpus_needed=1, finding="host_sync"),
    Case("small_launches", "small_launches", finding="host_bound"),
    Case("pageable_uploads", "pageable_uploads", gpus_needed=1, finding="exposed_copies"),
    Case("without_set_device", "without_set_device", gpus_needed=2),
    Case("compiled", "compiled"),
    Case("memory", "memory_jobs.py"),
    Case("peak", "peak_job.py"),
    Case("whole_graph", "whole_graph", gpus_needed=1, stop=True),
    Case("whole_graph_nccl", "whole_graph", stop=True, **ON_TWO_GPUS),
]
COMMANDS = ("bench", "tune")  # They have budgets of their own.


class Runner:
    def __init__(self, work):
        self.work = work
        self.began = time.monotonic()

    @property
    def seconds_left(self):
        return BUDGET_SECONDS - (time.monotonic() - self.began)

    def launch(self, label, jobs, ranks, backend, prefix=()):
        """Returns what went wrong, or None. The output goes to LABEL.log."""
        if self.seconds_left <= 0:
            return "no time was left"
        print(f"Running {label} ...", file=sys.stderr, flush=True)
        launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] * (ranks > 1)
        command = [*prefix, sys.executable, *launcher, JOBS_SCRIPT, self.work, label, backend, *jobs]
        log = self.work / f"{label}.log"
        with log.open("w") as output:
            process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        try:
            status = process.wait(min(LAUNCH_SECONDS, self.seconds_left))
        except subprocess.TimeoutExpired:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(ENDING_SECONDS)
            process.kill()
            return f"it ran out of time; see {log.name}"
        return f"exit status {status}; see {log.name}" if status else None

    def collect(self, case):
        options = [
            "--no-analyze",
            f"--skip={SKIPPED_STEPS}",
            "-o",
            self.work / case.name,
            *["--stop"] * case.stop,
        ]
        prefix = [sys.executable, "-m", "tracekit", "collect", *options, "--"]
        return self.launch(case.name, [case.function], case.ranks, case.backend, prefix)

    def results(self, job, label, ranks=1):
        """What each rank of a job wrote. Empty unless all did."""
        paths = [self.work / f"{job}.{label}.{rank}.json" for rank in range(ranks)]
        return [json.loads(path.read_text()) for path in paths] if all(map(Path.exists, paths)) else []


def judge(case, runner, on_gpu):
    """Yields the outcomes of one case, whose plain runs are done."""
    if case.name in ON_THEIR_OWN:
        yield from (
            ON_THEIR_OWN[case.name](runner.work, on_gpu)
            if runner.seconds_left > 0
            else [Outcome("all", False, "no time was left")]
        )
        return
    plain = [runner.results(job, case.plain_label, case.ranks) for job in case.plain_jobs]
    if not all(results and "step_us" in results[0] for results in plain):
        yield Outcome("runs without tracekit", False, f"see {case.plain_label}.log")
        return
    problem = runner.collect(case)
    complaints = [] if problem else _warnings_in(runner.work / f"{case.name}.log")
    check = "collect --stop ends it" if case.stop else "runs under collect"
    yield Outcome(check, not problem and not complaints, problem or "; ".join(complaints))
    collected = runner.results(case.function, case.name, case.ranks)
    paths = sorted((runner.work / case.name).glob("iteration_*/*.json.gz"))
    if not collected or len(paths) != case.ranks:
        yield Outcome("a trace for each rank", False, f"{len(paths)} of {case.ranks}")
        return

    losses = [[rank["losses"] for rank in results] for results in (plain[0], collected)]
    yield checks.losses_unchanged(*losses, stopped=case.stop)
    traces = [checks.complete_events(path) for path in paths]
    yield checks.steps_found(traces, RECORDED_STEPS)
    if on_gpu:
        yield checks.no_kernel_lost(traces)
        contexts = [rank["contexts"] for rank in collected]
        no_strays = all(len(gpus) == 1 for gpus in contexts)
        yield Outcome("no stray CUDA context", no_strays, f"each rank's contexts are on GPUs {contexts}")
    if case.backend == "nccl":
        yield checks.collectives_recorded(traces)

    run = tracekit.load(runner.work / case.name, cache=False)
    if on_gpu and case.finding:  # These jobs last for several readings.
        yield checks.health_logged(run.device_health(), case.ranks)
    findings, step_us = run.findings(), plain[0][0]["step_us"]
    if case.finding:
        yield checks.fault_found(findings, case.finding)
        if case.finding == "straggler":
            yield checks.rank_blamed(findings, LATE_RANK)
        yield checks.gain_predicted(findings, case.finding, step_us, fixed_us=plain[1][0]["step_us"])
    elif case.ranks == 1 or case.backend == "nccl":
        # Two ranks on gloo take turns on the device, and copy their gradients to the host.
        yield checks.no_false_finding(findings, FAULT_KINDS)
    if case.ranks == 1:
        yield checks.unprofiled_steps_timed(run, collected[0]["early_step_us"])
    if len(warnings := run.warnings()):
        yield Outcome("warnings of analyze", None, ", ".join(warnings["code"]))


def _warnings_in(log):
    lines = log.read_text(errors="replace").splitlines()
    return [line.partition("warning: ")[2] for line in lines if line.startswith("tracekit: warning")]


def count_gpus():
    """In another process, so that this one never holds a context."""
    code = "import torch; print(torch.cuda.device_count() if torch.cuda.is_available() else 0)"
    answer = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if answer.returncode:
        sys.exit(f"Cannot import torch. Install it, or run `make gpu-check`.\n{answer.stderr}")
    return int(answer.stdout.split()[-1])


def run_cases(cases, runner):
    """Returns the table's rows: a job's name and an outcome."""
    gpus = count_gpus()
    possible = [case for case in cases if case.gpus_needed <= gpus]
    for label in sorted({case.plain_label for case in possible}):
        sharing = [case for case in possible if case.plain_label == label]
        jobs = [job for case in sharing for job in case.plain_jobs]
        if jobs:
            runner.launch(label, jobs, sharing[0].ranks, sharing[0].backend)
    rows = []
    for case in cases:
        if case not in possible:
            needed = "a GPU" if case.gpus_needed == 1 else "two GPUs"
            rows.append((case.name, Outcome("all", None, f"needs {needed}")))
            continue
        try:
            for outcome in judge(case, runner, on_gpu=gpus > 0):
                rows.append((case.name, outcome))
        except Exception as error:  # One crash should not hide the other jobs.
            rows.append((case.name, Outcome("analysis", False, repr(error)[:200])))
    return rows


def run_commands(commands, runner):
    """The rows of `bench` and `tune`. A trial must not size the batch, or each would train on another."""
    if commands and not (runner.work / "machine.json").exists():
        runner.launch("machine", [], 1, "gloo")
    return [(name, outcome) for name in commands for outcome in gains.judge(name, JOBS_SCRIPT, runner.work)]


def report(rows, runner):
    """Markdown that also lines up in a terminal. It holds no path or host name."""
    machine = {"tracekit": tracekit.__version__, "Python": platform.python_version(), "on": platform.system()}
    with suppress(OSError):
        machine |= json.loads((runner.work / "machine.json").read_text())
    words = {True: "ok", False: "FAILED", None: "-"}
    cells = [(job, outcome.check, words[outcome.passed], outcome.detail) for job, outcome in rows]
    heading = ("job", "check", "result", "detail")
    widths = [*(max(len(row[column]) for row in (heading, *cells)) for column in range(3)), 0]
    table = [heading, ["-" * (width or 6) for width in widths], *cells]
    results = [outcome.passed for _, outcome in rows]
    lines = [
        ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in machine.items()),
        "",
        *("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in table),
        "",
        f"{results.count(True)} passed and {results.count(False)} failed, "
        f"in {time.monotonic() - runner.began:.0f} s.",
    ]
    if not machine.get("gpus"):
        lines.append("Nothing ran on a GPU.")
    return "\n".join(lines)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--only", nargs="+", choices=[*(case.name for case in CASES), *COMMANDS], metavar="JOB"
    )
    parser.add_argument("--work", type=Path, help="an empty or new folder for traces and logs")
    args = parser.parse_args(arguments)
    work = (args.work or Path(tempfile.mkdtemp(prefix="tracekit-gpu-check-"))).absolute()
    work.mkdir(parents=True, exist_ok=True)
    if any(work.iterdir()):
        parser.error(f"{work} is not empty")
    runner = Runner(work)
    rows = run_cases([case for case in CASES if not args.only or case.name in args.only], runner)
    rows += run_commands([name for name in COMMANDS if not args.only or name in args.only], runner)
    text = report(rows, runner)
    (work / "report.md").write_text(text + "\n")
    print(text, flush=True)
    print(f"The table, traces and logs are in {work}", file=sys.stderr)
    return int(any(outcome.passed is False for _, outcome in rows))


if __name__ == "__main__":
    sys.exit(main())
