"""What each rank of a stalled job waits in, and for whom.

A rank runs its collectives in order, so only its oldest pending one can be what holds it up. The later ones
are merely queued, since a host runs ahead of its GPU. Sends and receives before that one run beside it.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import takewhile

from tracekit.job.hang.activity import may_be_communicating
from tracekit.model.snapshot import Condition, Group, Operation, Snapshot
from tracekit.model.vocabulary import stalls

_WORLD = "default_pg"


@dataclass(frozen=True)
class Wait:
    """One pending operation of one rank, and where the other members of its group stand."""

    rank: int
    operation: Operation
    group: Group
    absent: frozenset[int] = frozenset()  # They never called it, as far as is known.
    behind: frozenset[int] = frozenset()  # They called it, but an earlier operation holds them up.
    present: frozenset[int] = frozenset()  # It is their oldest pending operation too.
    finished: frozenset[int] = frozenset()

    @property
    def awaited(self) -> frozenset[int]:
        return self.absent | self.behind


class Calls:
    """The operations of all ranks, arranged to tell who has called what."""

    def __init__(self, snapshots: dict[int, Snapshot]) -> None:
        self.snapshots = snapshots
        self.pending = {rank: _pending(snapshot) for rank, snapshot in snapshots.items()}
        # An asynchronous collective does not hold up a rank that is blocked elsewhere. But a stack cannot
        # show every wait, as on a future, so this is believed only if some rank is left that waits.
        blocked = {rank: own * may_be_communicating(snapshots[rank]) for rank, own in self.pending.items()}
        if any(blocked.values()):
            self.pending = blocked
        self._collectives: dict[tuple[int, str], dict[int, Operation]] = defaultdict(dict)
        self._users: dict[str, set[int]] = defaultdict(set)  # the ranks that have used each group
        for rank, snapshot in snapshots.items():
            for operation in snapshot.dump.operations:
                self._users[operation.group].add(rank)
                if operation.number is not None:
                    self._collectives[rank, operation.group][operation.number] = operation
        self._last_numbers = {key: max(numbers) for key, numbers in self._collectives.items()}
        self._members: dict[tuple[Group, int], tuple[frozenset[int], ...]] = {}

    def group(self, rank: int, name: str) -> Group:
        """gloo's dumps list no members. Those that have used the group then stand in for them."""
        group = self.snapshots[rank].dump.groups.get(name, Group(name))
        if group.ranks:
            return group
        members = self.snapshots if group.description == _WORLD else self._users[name]
        return replace(group, ranks=tuple(sorted(members)))

    def collective(self, rank: int, like: Operation) -> Operation | None:
        """This rank's own entry for the collective of the same group and number."""
        return self._collectives.get((rank, like.group), {}).get(like.number or 0)

    def waits(self, rank: int) -> list[Wait]:
        """The rank's pending operations, up to its first collective."""
        pending = self.pending[rank]
        transfers = list(takewhile(lambda operation: operation.number is None, pending))
        first_collective = pending[len(transfers) : len(transfers) + 1]
        return [self._transfer_wait(rank, operation) for operation in transfers] + [
            self._collective_wait(rank, operation) for operation in first_collective
        ]

    def _peer(self, rank: int, transfer: Operation) -> int | None:
        ranks, index = self.group(rank, transfer.group).ranks, transfer.group_peer
        return ranks[index] if index is not None and 0 <= index < len(ranks) else None

    def _transfer_wait(self, rank: int, operation: Operation) -> Wait:
        wait = Wait(rank, operation, self.group(rank, operation.group))
        peer = self._peer(rank, operation)
        if peer is None:
            return wait
        for place, other in enumerate(self.pending.get(peer, ())):
            is_other_half = other.number is None and other.kind != operation.kind
            if is_other_half and other.group == operation.group and self._peer(peer, other) == rank:
                is_first = place == 0
                return (
                    replace(wait, present=frozenset({peer}))
                    if is_first
                    else replace(wait, behind=frozenset({peer}))
                )
        return replace(wait, absent=frozenset({peer}))

    def _collective_wait(self, rank: int, operation: Operation) -> Wait:
        group = self.group(rank, operation.group)
        key = (group, operation.number or 0)
        if key not in self._members:  # The answer is the same for all members, and a group can be large.
            standing = {member: self._standing(member, rank, operation) for member in group.ranks}
            self._members[key] = tuple(
                frozenset(member for member, found in standing.items() if found == wanted)
                for wanted in ("absent", "behind", "present", "finished")
            )
        return Wait(rank, operation, group, *self._members[key])

    def _standing(self, member: int, asker: int, operation: Operation) -> str:
        own = self.collective(member, operation)
        if own is not None and own.pending:
            pending = self.pending[member]
            return "present" if pending and pending[0] is own else "behind"
        has_later = self._last_numbers.get((member, operation.group), -1) >= (operation.number or 0)
        return "finished" if has_later or self._counter_has_passed(member, asker, operation) else "absent"

    def _counter_has_passed(self, member: int, asker: int, operation: Operation) -> bool:
        """For dumps that hold only pending entries, where a finished collective leaves no entry.

        Counters are listed by each rank's own numbers for its groups. Those agree between ranks that have
        used the same ones. A group's counter also counts its sends and receives, and is then of no use.
        """
        if member not in self.snapshots or operation.group_id is None:
            return False
        theirs, ours = self.snapshots[member].dump.counters, self.snapshots[asker].dump.counters
        if theirs.keys() != ours.keys() or operation.group_id not in ours or operation.backend == "gloo":
            return False
        counts_collectives = ours[operation.group_id].enqueued == self._last_numbers[asker, operation.group]
        return counts_collectives and theirs[operation.group_id].completed >= (operation.number or 0)


def _pending(snapshot: Snapshot) -> list[Operation]:
    if snapshot.condition not in (Condition.STILL, Condition.HOLDS_GIL):
        return []
    return [operation for operation in snapshot.dump.operations if operation.pending]


def with_timeouts_pending(snapshots: dict[int, Snapshot]) -> dict[int, Snapshot]:
    """gloo retires a collective that timed out as if it had finished, and dumps are often taken only then.

    It cannot have finished if another member's last call in that group is the one before.
    """
    if any(one.step is not None or _pending(one) for one in snapshots.values()):
        return snapshots
    last_numbers: dict[str, set[int | None]] = defaultdict(set)
    for snapshot in snapshots.values():
        for group, number in {one.group: one.number for one in snapshot.dump.operations}.items():
            last_numbers[group].add(number)
    revised = dict(snapshots)
    for rank, snapshot in snapshots.items():
        for last in snapshot.dump.operations[-1:]:
            needs_all = last.backend == "gloo" and last.kind not in stalls.ONE_SIDED
            if needs_all and (last.number or 0) - 1 in last_numbers[last.group]:
                operations = (*snapshot.dump.operations[:-1], replace(last, pending=True))
                revised[rank] = replace(snapshot, dump=replace(snapshot.dump, operations=operations))
    return revised


def without_captured(snapshots: dict[int, Snapshot]) -> dict[int, Snapshot]:
    """Sends and receives that a CUDA graph captured stay pending for ever, and hold nobody up.

    A real one would have finished if both ranks posted their half, and then finished a collective
    of that group.
    """
    overtaken = {rank: _overtaken(snapshot) for rank, snapshot in snapshots.items()}
    posted = {half for halves in overtaken.values() for half in halves.values()}
    revised = {}
    for rank, halves in overtaken.items():
        dump = snapshots[rank].dump
        operations = list(dump.operations)
        for place, (group, kind, _, peer) in halves.items():
            if (group, "recv" if kind == "send" else "send", peer, rank) in posted:
                operations[place] = replace(operations[place], pending=False, captured=True)
        revised[rank] = replace(snapshots[rank], dump=replace(dump, operations=tuple(operations)))
    return revised


def _overtaken(snapshot: Snapshot) -> dict[int, tuple[str, str, int, int]]:
    """By place, the group, kind, rank and peer of each pending transfer that a collective overtook."""
    passed, found = set(), {}
    for place, one in reversed(list(enumerate(snapshot.dump.operations))):
        ranks = snapshot.dump.groups.get(one.group, Group(one.group)).ranks
        if one.number is not None and not one.pending:
            passed.add(one.group)
        elif (
            one.pending and one.group in passed and one.group_peer is not None and one.group_peer < len(ranks)
        ):
            found[place] = (one.group, one.kind, snapshot.rank, ranks[one.group_peer])
    return found


def replays_graphs(snapshots: dict[int, Snapshot]) -> bool:
    return any(one.captured for snapshot in snapshots.values() for one in snapshot.dump.operations)


def signature(operation: Operation) -> tuple[str, int | None, tuple[str, ...]]:
    """What all members of a collective must agree on: its kind, and mostly its elements and their type."""
    if operation.kind not in stalls.SAME_SIZE or not operation.shapes:
        return operation.kind, None, ()
    return operation.kind, sum(map(math.prod, operation.shapes)), operation.dtypes[:1]
