"""Follows the waits of a stalled job to the ranks at their root.

Ranks are the nodes of a graph, with an edge from each to those it waits for. A root is a set of ranks from
which no edge leads out: one rank that waits for nobody, or several that wait for each other.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum

from tracekit.job.hang.activity import is_excused, is_in_communication, may_be_communicating
from tracekit.job.hang.parting import Entries, first_parting, odd_ones
from tracekit.job.hang.waits import (
    Calls,
    Wait,
    replays_graphs,
    signature,
    with_timeouts_pending,
    without_captured,
)
from tracekit.model.snapshot import Condition, Snapshot
from tracekit.model.vocabulary import stalls


class Cause(Enum):
    """The kinds of hang. Where a job has several, the first of these leads the finding."""

    DEAD_RANK = "dead_rank"
    MISMATCHED_SIZES = "mismatched_sizes"
    MISMATCHED_ORDER = "mismatched_order"
    STUCK_DEVICE = "stuck_device"
    MISSING_RANK = "missing_rank"
    STUCK_HOST = "stuck_host"  # No rank is known to wait for another.


# No pause, however long, leads to these.
_CERTAIN = (Cause.DEAD_RANK, Cause.MISMATCHED_SIZES, Cause.MISMATCHED_ORDER)
_GONE = (Condition.DEAD, Condition.STOPPED, Condition.EXITED, Condition.SILENT)


@dataclass(frozen=True)
class Root:
    cause: Cause
    ranks: frozenset[int]
    # Where it shows. For a stuck device this is the root's own wait, and otherwise a peer's.
    wait: Wait | None = None
    singled_out: bool = True  # False if the evidence fits each of `ranks` equally
    parting: Entries | None = None  # for a mismatch, the first collective in which the ranks' calls differ


@dataclass(frozen=True)
class Standstill:
    """A job in which no step ends."""

    calls: Calls
    waits: dict[int, list[Wait]]  # of the ranks that have any
    roots: list[Root]
    is_hang: bool  # False for a pause, as for compilation, evaluation or saving

    @property
    def snapshots(self) -> dict[int, Snapshot]:
        return self.calls.snapshots

    @property
    def root_ranks(self) -> list[int]:
        return list(dict.fromkeys(rank for root in self.roots for rank in sorted(root.ranks)))


def standstill(snapshots: dict[int, Snapshot]) -> Standstill | None:
    """None if nothing shows that the job stands still."""
    snapshots = without_captured(snapshots)
    calls = Calls(with_timeouts_pending(snapshots))
    waits = {rank: found for rank in snapshots if (found := calls.waits(rank))}
    roots = _roots(calls, waits) if waits else _roots_by_stacks(snapshots)
    if not roots:
        return None
    roots.sort(key=lambda root: (list(Cause).index(root.cause), min(root.ranks)))
    if not any(map(is_excused, snapshots.values())):
        return Standstill(calls, waits, roots, is_hang=True)
    # A rank that is busy can keep any other waiting, also in ways that we do not see.
    certain = [root for root in roots if root.cause in _CERTAIN and root.wait is not None]
    return Standstill(calls, waits, certain or roots, is_hang=bool(certain))


def _roots(calls: Calls, waits: dict[int, list[Wait]]) -> list[Root]:
    distinct = {_identity(wait): wait for own in waits.values() for wait in own}
    roots = [root for wait in distinct.values() for root in _faults_within(calls, wait)]
    explained = {rank for root in roots for rank in root.ranks}
    explained |= {rank for root in roots if root.wait for rank in root.wait.present}
    awaited = {
        rank: frozenset().union(*(wait.awaited for wait in own)) - {rank}
        for rank, own in waits.items()
        if rank not in explained
    }
    # Ranks of which we know too little may be victims, so they are roots only if nothing else explains a
    # wait.
    members = {rank for ranks in set(awaited.values()) for rank in ranks}
    unknown = {rank for rank in members if rank not in waits and _is_unknown(calls.snapshots.get(rank))}
    suspects = members - unknown - explained - waits.keys()
    suspects |= {rank for ranks in set(awaited.values()) if ranks <= unknown for rank in ranks}
    roots += _absent_roots(calls, suspects, distinct.values())
    for cycle in _closed_cycles({rank: ranks - unknown for rank, ranks in awaited.items()}):
        roots.append(_deadlock(calls, cycle, waits))
    return _merged(roots)


def _identity(wait: Wait) -> Hashable:
    """The same for all members' waits in one collective."""
    operation = wait.operation
    return (wait.rank, operation) if operation.number is None else (wait.group, operation.number)


def _is_unknown(snapshot: Snapshot | None) -> bool:
    """A CUDA call can hold the GIL while it waits behind a collective."""
    if snapshot is None or snapshot.condition == Condition.NO_DUMP:
        return True
    return snapshot.condition == Condition.HOLDS_GIL and snapshot.accelerator


def _faults_within(calls: Calls, wait: Wait) -> Iterator[Root]:
    """What keeps an operation from finishing, other than a member that has not reached it."""
    operation = wait.operation
    if operation.number is None:
        if wait.present and calls.pending[wait.rank][0] is operation:
            yield Root(Cause.STUCK_DEVICE, wait.present | {wait.rank}, wait, singled_out=False)
        return
    entries = {rank: entry for rank in wait.group.ranks if (entry := calls.collective(rank, operation))}
    kinds = {rank: entry.kind for rank, entry in entries.items()}
    signatures = {rank: signature(entry) for rank, entry in entries.items()}
    for cause, values in ((Cause.MISMATCHED_ORDER, kinds), (Cause.MISMATCHED_SIZES, signatures)):
        if len(set(values.values())) > 1 and wait.present:
            parting = first_parting(calls, entries)
            odd = odd_ones(calls, values, parting)
            usual = min(entries.keys() - odd or odd)
            seen_by_usual = Wait(usual, entries[usual], wait.group, wait.absent, wait.behind, wait.present)
            yield Root(cause, odd, seen_by_usual, singled_out=len(odd) < len(entries), parting=parting)
            return
    if wait.finished and operation.kind not in stalls.ONE_SIDED:
        # It cannot finish without all members, so those for which it is still pending have taken part.
        stuck = wait.present or frozenset({wait.rank})
        if not wait.absent or operation.backend != "gloo":
            yield Root(Cause.STUCK_DEVICE, stuck, wait)
    elif wait.present and not wait.awaited:
        not_started = frozenset(rank for rank in wait.present if not entries[rank].started)
        stuck = not_started or wait.present
        yield Root(Cause.STUCK_DEVICE, stuck, wait, singled_out=len(stuck) < len(wait.group.ranks))


def _absent_roots(calls: Calls, suspects: set[int], waits: Iterable[Wait]) -> Iterator[Root]:
    """Ranks that others wait for, and that wait for nobody. Each is shown by the wait that holds up most."""
    for wait in sorted(waits, key=lambda wait: -len(wait.present if wait.operation.number else ())):
        here, suspects = suspects & wait.awaited, suspects - wait.awaited
        gone = {rank for rank in here if rank in calls.snapshots and calls.snapshots[rank].condition in _GONE}
        for cause, ranks in ((Cause.DEAD_RANK, gone), (Cause.MISSING_RANK, here - gone)):
            if ranks:
                yield Root(cause, frozenset(ranks), wait)


def _closed_cycles(edges: dict[int, frozenset[int]]) -> Iterator[frozenset[int]]:
    """Sets of ranks that wait for each other, and for nobody else.

    Ranks that wait for the same ones reach the same ones, so each distinct set is followed only once.
    """
    reach_of: dict[frozenset[int], frozenset[int]] = {}
    for targets in set(edges.values()):
        reached, followed, waiting = set(targets), {targets}, list(targets)
        while waiting:
            further = edges.get(waiting.pop(), frozenset())
            if further not in followed:
                followed.add(further)
                waiting += further - reached
                reached |= further
        reach_of[targets] = frozenset(reached)
    for reach in set(reach_of.values()):
        if reach and all(rank in edges and reach_of[edges[rank]] == reach for rank in reach):
            yield reach


def _deadlock(calls: Calls, cycle: frozenset[int], waits: dict[int, list[Wait]]) -> Root:
    # Ranks that wait beside those of the cycle have a say in which way is the usual one.
    beside = {rank for member in cycle for rank in waits[member][0].present if rank in waits}
    first = {rank: waits[rank][0] for rank in cycle | beside}
    operations = {rank: wait.operation for rank, wait in first.items()}
    # Parallel groups of one kind count as the same place, so that the odd rank is one that left the program.
    places = {
        rank: (wait.group.description or wait.group.name, wait.operation.kind) for rank, wait in first.items()
    }
    odd = odd_ones(calls, places, operations) & cycle or cycle
    witness = first[min(cycle - odd or cycle)]
    return Root(Cause.MISMATCHED_ORDER, odd, witness, singled_out=odd != cycle)


def _merged(roots: list[Root]) -> list[Root]:
    """One root for the same ranks and cause, however many operations show it."""
    return list({(root.cause, root.ranks): root for root in reversed(roots)}.values())


def _roots_by_stacks(snapshots: dict[int, Snapshot]) -> list[Root]:
    """No collective is known to be pending: there are none, or the flight recorder is off."""
    by_condition: dict[Condition, set[int]] = defaultdict(set)
    for rank, snapshot in snapshots.items():
        if snapshot.step is not None:  # Dumps alone cannot show that a host is stuck.
            by_condition[snapshot.condition].add(rank)
    stalled = {rank for rank, snapshot in snapshots.items() if snapshot.stalled_s is not None}
    if not stalled:
        return []
    gone = {rank for condition in _GONE for rank in by_condition[condition]}
    # A recorder that is on shows that no GPU is held up by a collective, so the stacks can be believed.
    is_recording = any(snapshot.dump.operations for snapshot in snapshots.values())
    is_waiting = (
        is_in_communication if is_recording and not replays_graphs(snapshots) else may_be_communicating
    )
    waiting = {rank for rank in stalled if is_waiting(snapshots[rank])}
    if gone - by_condition[Condition.EXITED] or (gone and waiting):
        return [Root(Cause.DEAD_RANK, frozenset(gone))]
    stuck = by_condition[Condition.HOLDS_GIL] or stalled - waiting or stalled
    singled_out = len(stuck) < len(snapshots) or len(snapshots) == 1
    return [Root(Cause.STUCK_HOST, frozenset(stuck), singled_out=singled_out)]
