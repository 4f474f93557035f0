"""The ranks and the stacks of a job that stands still."""

from collections import defaultdict

import pandas as pd

from tracekit.job.hang.activity import activity
from tracekit.job.hang.roots import Standstill
from tracekit.job.hang.sentences import group_name, site_of
from tracekit.model.snapshot import Condition, Snapshot, Stack
from tracekit.model.table import Table
from tracekit.model.vocabulary import stalls

_NEEDS = "The job did not stand still, or ran with neither the watchdog nor a flight-recorder dump."

HANG_RANKS = Table(
    "hang_ranks",
    "What each rank was doing when the job stood still, and whom it waited for.",
    {
        "rank": "The rank.",
        "root": "Whether the other ranks' waits lead to this one.",
        "state": "`waiting` in a collective or a transfer; `still`, elsewhere; `running`, `compiling`, "
        "`evaluating` or `saving`; `holds_gil`; `dead`, `stopped`, `exited` or `silent`; or `no_dump`.",
        "step": "The step at its last heartbeat; unknown in flight-recorder dumps.",
        "operation": "The oldest collective, send or receive that it has pending.",
        "number": "That collective's place among those of its group, from 1.",
        "group": "That operation's group.",
        "waits_for": "The ranks that have not reached what it waits in.",
        "pending": "How many operations it has pending.",
        "file": "The user's file in which it called that operation, or else in which it is.",
        "line": "The line in that file.",
        "function": "The function around that line.",
        "host": "The machine that it runs on, where known.",
    },
    _NEEDS,
)
HANG_STACKS = Table(
    "hang_stacks",
    "The Python stacks of a job that stood still, one row per frame. Equal stacks are listed once.",
    {
        "stack": "The number of the stack, from 1. Those of the ranks at the root come first.",
        "ranks": "The ranks that have it.",
        "thread": "`training`; another thread's name; or `pending call` for where a dump says that "
        "the oldest pending operation was called.",
        "depth": "0 for the innermost frame.",
        "file": "The frame's file.",
        "line": "The line that it is running.",
        "function": "Its function.",
    },
    _NEEDS + " JSON dumps hold no stacks.",
)
TRAINING_THREADS = ("training", "pending call")


def state_of(still: Standstill, snapshot: Snapshot) -> str:
    if snapshot.rank in still.waits and snapshot.condition == Condition.STILL:
        return "waiting"
    doing = activity(snapshot)
    is_alive = snapshot.condition in (Condition.STILL, Condition.RUNNING)
    return doing if is_alive and doing not in ("", "starting") else snapshot.condition.value


def hang_ranks(still: Standstill | None) -> pd.DataFrame:
    if still is None:
        return HANG_RANKS.frame()
    roots = set(still.root_ranks) if still.is_hang else set()
    rows = []
    for rank, snapshot in sorted(still.snapshots.items()):
        waits, site = still.waits.get(rank, []), site_of(still, rank)
        rows.append(
            {
                "rank": rank,
                "root": rank in roots,
                "state": state_of(still, snapshot),
                "step": snapshot.step,
                "operation": waits[0].operation.kind if waits else "",
                "number": waits[0].operation.number if waits else None,
                "group": group_name(waits[0].group) if waits else "",
                "waits_for": sorted(waits[0].awaited - {rank}) if waits else [],
                "pending": sum(operation.pending for operation in snapshot.dump.operations),
                "file": site.file if site else "",
                "line": site.line if site else None,
                "function": site.name if site else "",
                "host": snapshot.host,
            }
        )
    return HANG_RANKS.frame(rows).astype(dict.fromkeys(("step", "number", "line"), "Int64"))


def hang_stacks(still: Standstill | None) -> pd.DataFrame:
    if still is None:
        return HANG_STACKS.frame()
    ranks_of: dict[tuple[str, Stack], list[int]] = defaultdict(list)
    for rank, snapshot in sorted(still.snapshots.items()):
        stacks = [
            (one.name if index else "training", one.stack) for index, one in enumerate(snapshot.threads)
        ]
        if not stacks and rank in still.waits:
            stacks = [("pending call", still.waits[rank][0].operation.stack)]
        for thread, stack in stacks:
            without_ours = tuple(site for site in stack if not stalls.COLLECTOR_FILE.search(site.file))
            if without_ours:
                ranks_of[thread, without_ours].append(rank)
    roots = set(still.root_ranks)
    order = sorted(
        ranks_of, key=lambda key: (key[0] not in TRAINING_THREADS, roots.isdisjoint(ranks_of[key]))
    )
    return HANG_STACKS.frame(
        [
            {"stack": number, "ranks": ranks_of[thread, stack], "thread": thread, "depth": depth}
            | {"file": site.file, "line": site.line, "function": site.name}
            for number, (thread, stack) in enumerate(order, 1)
            for depth, site in enumerate(stack)
        ]
    )
