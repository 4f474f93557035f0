"""Where ranks that call different collectives first parted, and which side left the common path.

A backend pairs collectives by their number alone. So a rank can take another branch, and have a few calls
paired by chance with unrelated ones, before any of them fails to match.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import PurePosixPath

from tracekit.job.hang.activity import users_site
from tracekit.job.hang.waits import Calls, signature
from tracekit.model.sites import Site
from tracekit.model.snapshot import Operation
from tracekit.model.vocabulary.frames import is_users

Entries = Mapping[int, Operation]  # by rank, each member's own entry for one collective


def call_path(operation: Operation) -> tuple[tuple[str, int], ...]:
    """The user's lines that led to the call, innermost first. Folders may differ between nodes."""
    return tuple((PurePosixPath(site.file).name, site.line) for site in operation.stack if is_users(site))


def _call(operation: Operation) -> Hashable:
    return operation.group, signature(operation), call_path(operation)


def sides(entries: Entries) -> list[list[int]]:
    """The ranks that made the same call from the same place."""
    ranks_by_call: dict[Hashable, list[int]] = defaultdict(list)
    for rank, entry in sorted(entries.items()):
        ranks_by_call[_call(entry)].append(rank)
    return list(ranks_by_call.values())


def first_parting(calls: Calls, mismatch: Entries) -> Entries:
    """The first of the collectives that lead up to this one and divide the ranks into the same sides.

    It has to follow one on which all agree. Otherwise the ranks may always run different lines, as the stages
    of a pipeline do, and only the mismatch itself is known to be wrong.
    """
    parting, divided = mismatch, sides(mismatch)
    while earlier := _previous(calls, parting):
        earlier_sides = sides(earlier)
        if len(earlier_sides) == 1:
            return parting
        if earlier_sides != divided:
            break
        parting = earlier
    return mismatch


def _previous(calls: Calls, entries: Entries) -> Entries:
    """Empty unless all the ranks still hold the group's collective before this one."""
    some = next(iter(entries.values()))
    like = replace(some, number=(some.number or 0) - 1)
    found = {rank: entry for rank in entries if (entry := calls.collective(rank, like))}
    return found if len(found) == len(entries) else {}


def telling_site(entries: Entries, rank: int) -> Site | None:
    """The rank's innermost line that not all sides share, as when they call one helper from two places."""
    paths = [call_path(entries[side[0]]) for side in sides(entries)]
    own = [site for site in entries[rank].stack if is_users(site)]
    for depth, site in enumerate(own):
        if len({path[depth : depth + 1] for path in paths}) > 1:
            return site
    return users_site(entries[rank].stack)


def odd_ones(calls: Calls, values: Mapping[int, Hashable], entries: Entries) -> frozenset[int]:
    """The ranks that differ from most. In a tie, those that left the common path; failing that, all."""
    counts = Counter(values.values()).most_common(2)
    if len(counts) > 1 and counts[0][1] > counts[1][1]:
        return frozenset(rank for rank, value in values.items() if value != counts[0][0])
    # Without lines, a call from a new place can pass for a usual one, and the other side would get the blame.
    if len({entry.kind for entry in entries.values()}) > 1 and not all(map(call_path, entries.values())):
        return frozenset(values)
    deviating = [rank for rank in values if not _is_on_common_path(calls, rank, entries)]
    return frozenset(deviating or values)


def _is_on_common_path(calls: Calls, rank: int, entries: Entries) -> bool:
    """Whether the rank has made this call after the same one before, and its peers then made it too."""
    operations = calls.snapshots[rank].dump.operations
    until = next(index for index, other in enumerate(operations) if other is entries[rank])
    if not until:
        return False
    latest = (_call(operations[until - 1]), _call(operations[until]))
    for before, call in pairwise(operations[:until]):
        if (_call(before), _call(call)) == latest:
            peers_calls = filter(None, (calls.collective(peer, call) for peer in entries))
            if all(_call(other) == _call(call) for other in peers_calls):
                return True
    return False
