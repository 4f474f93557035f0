"""What is checked of one job. What was recorded is read from the plain JSON, without tracekit."""

import gzip
import json
import re
from typing import NamedTuple

# `collect` gives a median, and the job a mean over some of the same steps.
TIME_TOLERANCE = 0.25
# A predicted gain may be off by this share of the faulty step. Each injected fault takes over twice as much.
GAIN_TOLERANCE = 0.15
_KERNEL_LAUNCH = re.compile(r"Launch\w*Kernel|GraphLaunch")
_GRAPH_LAUNCH = "GraphLaunch"


class Outcome(NamedTuple):
    check: str
    passed: bool | None  # None: it was not checked
    detail: str


def complete_events(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return [event for event in json.load(file)["traceEvents"] if event.get("ph") == "X"]


def _annotations(events, prefix):
    return [e for e in events if e.get("cat") == "user_annotation" and e["name"].startswith(prefix)]


def _inside(span, events):
    return [event for event in events if span["ts"] <= event["ts"] <= span["ts"] + span["dur"]]


def losses_unchanged(plain, collected, *, stopped):
    """Each holds every rank's losses. A job that was stopped has only the first of them."""
    pairs = list(zip(plain, collected, strict=True))
    same = all(ours and ours == (theirs[: len(ours)] if stopped else theirs) for theirs, ours in pairs)
    count = sum(map(len, collected))
    return Outcome("losses unchanged", same, f"{count} losses compared bit for bit")


def steps_found(traces, expected):
    """Each recorded step holds the mark of exactly one iteration, that with its own number."""
    found = []
    for events in traces:
        marks = _annotations(events, "iteration ")
        steps = _annotations(events, "ProfilerStep#")
        found.append(
            {s["name"].split("#")[1]: [m["name"].split()[1] for m in _inside(s, marks)] for s in steps}
        )
    right = {str(step): [str(step)] for step in expected}
    wrong = [each for each in found if each != right]
    detail = f"iterations by step: {wrong[0]}" if wrong else f"steps {expected[0]}-{expected[-1]}"
    return Outcome("steps found", bool(found) and not wrong, detail)


def no_kernel_lost(traces):
    """Every launch has a kernel, and all steps have as many kernels, as a graph could lose only some."""
    launched = lost = graphs = 0
    even, counts = True, []
    for events in traces:
        kernels = [event["args"].get("correlation") for event in events if event.get("cat") == "kernel"]
        calls = (event for event in events if event.get("cat") in ("cuda_runtime", "cuda_driver"))
        launches = [call for call in calls if _KERNEL_LAUNCH.search(call["name"])]
        counts = []
        for step in _annotations(events, "ProfilerStep#"):
            in_step = _inside(step, launches)
            correlations = {launch["args"]["correlation"] for launch in in_step}
            launched += len(correlations)
            lost += len(correlations - set(kernels))
            graphs += sum(_GRAPH_LAUNCH in launch["name"] for launch in in_step)
            counts.append(sum(kernel in correlations for kernel in kernels))
        even &= len(set(counts)) == 1
    detail = (
        f"{lost} of {launched} launches without a kernel; {graphs} graph launches; kernels per step {counts}"
    )
    return Outcome("no kernel lost", launched > 0 and not lost and even, detail)


def collectives_recorded(traces):
    """All ranks take part in every collective, so each has as many NCCL kernels."""
    kernels = ([event["name"] for event in events if event.get("cat") == "kernel"] for events in traces)
    counts = [sum(name.startswith("nccl") for name in names) for names in kernels]
    passed = len(set(counts)) == 1 and counts[0] > 0
    return Outcome("collectives recorded", passed, f"NCCL kernels per rank {counts}")


def unprofiled_steps_timed(run, own_step_us):
    timed_us = run.host()["unprofiled_step_us"].median()
    detail = f"{timed_us / 1000:.1f} ms by collect, {own_step_us / 1000:.1f} ms by the job's own clock"
    return Outcome("unprofiled step time", bool(abs(timed_us / own_step_us - 1) <= TIME_TOLERANCE), detail)


def health_logged(readings, ranks):
    """Every rank's GPU gave readings that a working one can give. A wrong unit would be far outside these."""
    clock, heat, power = (readings[name].astype(float) for name in ("clock_mhz", "temperature_c", "power_w"))
    are_possible = clock.between(100, 4000) & heat.between(5, 120) & power.between(1, 2000)
    are_whole = are_possible & readings["throttled_by"].notna()
    passed = readings["rank"][are_whole].nunique() == ranks
    detail = (
        f"{len(readings)} readings; at most {clock.max():.0f} MHz, {heat.max():.0f} C and {power.max():.0f} W"
    )
    return Outcome("device health logged", bool(passed), detail)


def no_false_finding(findings, absent_kinds):
    kinds = findings["kind"].tolist()
    return Outcome("no false finding", not set(kinds) & set(absent_kinds), _listed(kinds))


def fault_found(findings, kind):
    kinds = findings["kind"].tolist()
    return Outcome(f"first finding is {kind}", kinds[:1] == [kind], _listed(kinds))


def rank_blamed(findings, rank):
    blamed = [int(each) for ranks in findings.loc[findings["kind"] == "straggler", "ranks"] for each in ranks]
    return Outcome("late rank named", blamed == [rank], f"blamed {blamed}; rank {rank} was late")


def gain_predicted(findings, kind, faulty_us, fixed_us):
    """The real gain comes from two runs without the collector. A bound must only not be exceeded."""
    real_us = faulty_us - fixed_us
    real = f"real {real_us / 1000:.1f} ms ({faulty_us / 1000:.1f} to {fixed_us / 1000:.1f})"
    if real_us < GAIN_TOLERANCE * faulty_us:
        return Outcome("predicted gain", None, f"the fault costs too little on this machine: {real}")
    named = findings[findings["kind"] == kind]
    if not len(named):
        return Outcome("predicted gain", False, f"no prediction; {real}")
    predicted_us, basis = named.iloc[0][["saving_us", "saving_basis"]]
    error = (predicted_us - real_us) / faulty_us
    passed = error >= -GAIN_TOLERANCE if basis == "bound" else abs(error) <= GAIN_TOLERANCE
    return Outcome(
        "predicted gain", bool(passed), f"predicted {predicted_us / 1000:.1f} ms ({basis}), {real}"
    )


def _listed(kinds):
    return f"findings: {', '.join(kinds) or 'none'}"
