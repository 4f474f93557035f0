"""What must hold of the verdict on any traces. Each check returns what it found wrong, in words.

The tests apply these to simulated and collected runs, and benchmarks/properties.py to any folder.
"""

import gzip
import json
import re

import tracekit
from tracekit.replay.changes import edit_for
from tracekit.replay.options import Change
from tracekit.report import overview

_SCALE = {"s": 1e6, "ms": 1e3, "us": 1.0}
_TIME = r"(\d[\d.]*) (s|ms|us)\b"
_PRINTED = 0.006  # times are printed to three digits
# Fixes of these kinds leave every rank's compute as it is. On the CPU, some others also shorten operators.
_KEEP_COMPUTE = (
    "data_loading", "device_gaps", "exposed_comm", "exposed_copies", "gc_pause", "host_bound", "host_sync",
    "pipeline_bubble", "slow_link", "small_collectives",
)  # fmt: skip
_MOVE_COMPUTE = ("uneven_work", "stage_imbalance")
_BLAMING = ("straggler", "uneven_work", "slow_link", "stage_imbalance")
_LEDGER_COLUMN = {"exposed_comm": "comm_transfer_us", "device_gaps": "device_gap_us"}
CATEGORIES = ("kernel", "gpu_memcpy", "cuda_runtime", "cpu_op", "user_annotation", "python_function")


def _times_us(text):
    return [float(number) * _SCALE[unit] for number, unit in re.findall(_TIME, text)]


def _is_printed_as(printed_us, true_us):
    return abs(printed_us - true_us) <= _PRINTED * true_us + 0.01


def _rests_on_all_files(run):
    return "files_left_out" not in set(run.warnings()["code"]) and "cannot tell" not in overview.verdict(run)


def impossible_savings(run):
    """No fix can take the step below the compute that it leaves."""
    ledger = run.ledger()
    step_us, compute_us = ledger["step_us"].max(), ledger["compute_us"]
    floors = dict.fromkeys(_KEEP_COMPUTE, compute_us.max()) | dict.fromkeys(_MOVE_COMPUTE, compute_us.min())
    return [
        f"{row.kind} saves {row.saving_us:.0f} us of {step_us:.0f}, with {floors.get(row.kind, 0):.0f} of "
        "compute"
        for row in run.findings().itertuples()
        if not 0 < row.saving_us <= 1.01 * step_us - floors.get(row.kind, 0)
    ]


def harmful_speed_ups(run):
    """After a speed-up, nothing happens later. The printed saving cannot show this: it is never negative."""
    changes = [
        Change(no_host_overhead=True),
        Change(compute_speedup=2),
        Change(comm_speedup=2),
        Change(no_data_loading=True),
    ]
    try:
        replay = run._replay
    except tracekit.TracekitError:  # it cannot be replayed
        return []
    before = replay.run().time
    delays = {str(change): (replay.run(edit_for(replay, change)).time - before).max() for change in changes}
    return [f"{change} delays an event by {ns:,} ns" for change, ns in delays.items() if ns > 0]


def disagreeing_figures(run):
    """The verdict's step is the ledger's, every share is of that step, and titles quote the tables."""
    if not _rests_on_all_files(run):
        return []
    ledger = run.ledger().set_index("rank")
    step_us, verdict = ledger["step_us"].mean(), overview.verdict(run)
    wrong = [] if _is_printed_as(_times_us(verdict)[0], step_us) else [f"{step_us:.0f} us, but: {verdict}"]
    for finding in run.findings().to_dict("records"):
        title, saving = finding["title"], overview.saving_text(run, finding)
        text = f"{title}. {finding['evidence']} {saving}"
        for number, unit, percent in re.findall(_TIME + r"(?: per step)? \((\d+)%\)", text):
            share = 100 * float(number) * _SCALE[unit] / step_us
            if abs(share - int(percent)) > 0.5 + _PRINTED * share:
                wrong.append(f"{number} {unit} is {share:.1f}% of the step, but: {text}")
        column = _LEDGER_COLUMN.get(finding["kind"])
        if column and not _is_printed_as(_times_us(title)[0], ledger[column].mean()):
            wrong.append(f"{column} is {ledger[column].mean():.0f}, but: {title}")
        if spent := re.search(rf"^It spends {_TIME} per step computing", finding["evidence"]):
            compute_us = ledger["compute_us"][finding["ranks"][0]]
            if not _is_printed_as(_times_us(spent[0])[0], compute_us):
                wrong.append(f"compute is {compute_us:.0f} us, but: {spent[0]}")
        for count in re.findall(r"(?:the other (\d+)|(\d+) other) ranks", title):
            if int("".join(count)) >= len(ledger):
                wrong.append(f"there are {len(ledger)} ranks, but: {title}")
        named = re.search(_TIME + r"( per step)? \(", title)
        if named and finding["saving_us"] > 1.06 * _times_us(named[0])[0] and "more than" not in text:
            wrong.append(f"nothing says why the saving exceeds the time named: {text}")
        said = re.split(r"(?<=\.) (?=[A-Z])", finding["advice"])
        if len(set(said)) < len(said):
            wrong.append(f"the advice repeats itself: {finding['advice']}")
    return wrong


def read_documents(files):
    contents = (path.read_bytes() for path in files)
    return [json.loads(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data) for data in contents]


def without_category(documents, category, ranks=None):
    """`ranks` are places in `documents`; None stands for all."""
    return _filtered(documents, ranks, lambda event, span: event.get("cat", "").lower() != category)


def without_time_range(documents, start, end, ranks=None):
    """Drops the events that begin between these shares of each file's length."""

    def keep(event, span):
        return (
            event.get("ph") != "X" or not start <= (float(event["ts"]) - span[0]) / (span[1] - span[0]) <= end
        )

    return _filtered(documents, ranks, keep)


def without_rank(documents, rank):
    return documents[:rank] + documents[rank + 1 :]


def _filtered(documents, ranks, keep):
    result = []
    for place, document in enumerate(documents):
        events = document["traceEvents"]
        starts = [float(event["ts"]) for event in events if event.get("ph") == "X"]
        if ranks is None or place in ranks:
            span = min(starts), max(starts)
            events = [event for event in events if keep(event, span)]
        result.append(document | {"traceEvents": events})
    return result


def silent_new_culprits(run, documents, folder):
    """The verdict on `documents`, a part of the run's traces, is the same or weaker, or has a warning."""
    folder.mkdir(parents=True)
    for place, document in enumerate(documents):
        (folder / f"trace{place}.json").write_text(json.dumps(document))
    try:
        part = tracekit.load(folder, cache=False, jobs=1)
    except tracekit.TracekitError:
        return []
    if set(part.warnings()["code"]) - set(run.warnings()["code"]) or not len(part.findings()):
        return []
    before, top = run.findings(), part.findings().iloc[0]
    blamed = {rank for ranks in before["ranks"][before["kind"].isin(_BLAMING)] for rank in ranks}
    if top["kind"] in _BLAMING and top["ranks"][0] not in blamed:
        return [f"a new culprit, with no warning: {top['title']}"]
    share = top["saving_us"] / part.ledger()["step_us"].mean()
    largest_share = max([*before["saving_us"], 0]) / run.ledger()["step_us"].mean()
    if top["kind"] not in set(before["kind"]) and share > largest_share + 0.05:
        return [f"a new and larger finding, with no warning: {top['title']}"]
    return []
