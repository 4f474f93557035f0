"""A standstill in words."""

from collections import defaultdict
from collections.abc import Iterable

from tracekit.job.hang.activity import activity, is_excused, is_in_loader, short_place, users_site
from tracekit.job.hang.parting import call_path, sides, telling_site
from tracekit.job.hang.roots import Cause, Root, Standstill
from tracekit.job.hang.waits import Wait, replays_graphs, signature
from tracekit.model.sites import Site
from tracekit.model.snapshot import Condition, Group, Operation, Snapshot
from tracekit.model.vocabulary import stalls
from tracekit.text import duration, plural, rank_list, shorten

_ROOTS_NAMED = 3
_PLACES_NAMED = 3
_WAITS_NAMED = 3

_DDP_ADVICE = (
    " DDP's forward pass broadcasts the model's buffers: where a rank runs the model alone, as to validate, "
    "call `model.module(...)` instead of the wrapper."
)

# What to say of one rank, and of several.
_CONDITIONS = {
    Condition.DEAD: ("is dead: its process is gone", "are dead: their processes are gone"),
    Condition.STOPPED: ("is stopped by a signal or a debugger", "are stopped by a signal or a debugger"),
    Condition.EXITED: ("has exited", "have exited"),
    Condition.SILENT: (
        "has fallen silent: it is dead, cut off, or holds the GIL",
        "have fallen silent: they are dead, cut off, or hold the GIL",
    ),
    Condition.NO_DUMP: ("left no dump, and may be dead or stuck", "left no dump, and may be dead or stuck"),
}


def group_name(group: Group) -> str:
    described = group.description not in ("", "undefined")
    return _name(group.description.removeprefix("mesh_") if described else group.name)


def _name(text: str) -> str:
    return shorten(text, 60).replace("`", "'")


def operation_text(operation: Operation, group: Group) -> str:
    """As in `all_reduce 412 of group dp`, or `recv from rank 8 in group pp`."""
    if operation.number is not None:
        return f"{_name(operation.kind)} {operation.number} of group {group_name(group)}"
    peer, known = operation.group_peer, range(len(group.ranks))
    preposition = "to" if operation.kind == "send" else "from"
    with_whom = f" {preposition} rank {group.ranks[peer]}" if peer is not None and peer in known else ""
    return f"{operation.kind}{with_whom} in group {group_name(group)}"


def site_of(still: Standstill, rank: int) -> Site | None:
    """Where the rank called what it waits in, or else where it is."""
    own = still.waits.get(rank)
    called_at = users_site(own[0].operation.stack) if own else None
    return called_at or (users_site(still.snapshots[rank].stack) if rank in still.snapshots else None)


def root_sites(still: Standstill) -> list[Site]:
    """Where the ranks at the root left the common path, and where they are now."""
    parted = [
        telling_site(root.parting, rank)
        for root in still.roots
        if root.parting
        for rank in sorted(root.ranks)
    ]
    now = [site_of(still, rank) for rank in still.root_ranks]
    return list(dict.fromkeys(filter(None, [*parted, *now])))


def _ranks_that(ranks: Iterable[int], singular: str, plural: str) -> str:
    """As in `Rank 1 waits`, or `Ranks 0, 2 wait`."""
    distinct = set(ranks)
    return f"{rank_list(distinct).capitalize()} {singular if len(distinct) == 1 else plural}"


def _in_operation(still: Standstill, wait: Wait) -> str:
    site = users_site(wait.operation.stack) or site_of(still, wait.rank)
    return f"in {operation_text(wait.operation, wait.group)}{_place(site)}"


def _place(site: Site | None) -> str:
    return f" ({short_place(site)})" if site else ""


def _waiting(still: Standstill, wait: Wait, left_out: frozenset[int] = frozenset()) -> str:
    is_collective = wait.operation.number is not None
    ranks = (wait.present - left_out if is_collective else frozenset()) or {wait.rank}
    return f"{_ranks_that(ranks, 'waits', 'wait')} {_in_operation(still, wait)}."


def _whereabouts(snapshot: Snapshot, several: bool) -> str:
    """As in `is in train.py:91`. Empty if nothing is known."""
    site, doing = users_site(snapshot.stack), activity(snapshot)
    verb = "are" if several else "is"
    if snapshot.condition == Condition.HOLDS_GIL:
        verb = "hold the GIL" if several else "holds the GIL"
    elif doing and doing != "starting":
        verb += f" {doing}"
    elif snapshot.condition == Condition.RUNNING:
        return f"{verb} still at work" + (f" in {short_place(site)}" if site else "")
    elif is_in_loader(snapshot):
        verb = f"{'wait' if several else 'waits'} for the DataLoader"
    elif site is None:
        return ""
    return verb + (f" in {short_place(site)}" if site else "")


def _by_whereabouts(still: Standstill, ranks: Iterable[int]) -> list[tuple[list[int], Snapshot]]:
    """The ranks that are in the same condition and place, and one of them to speak for all."""
    alike: dict[tuple[Condition, str], list[Snapshot]] = defaultdict(list)
    for rank in sorted(ranks):
        snapshot = still.snapshots.get(rank, Snapshot(rank, Condition.NO_DUMP))
        alike[snapshot.condition, _whereabouts(snapshot, several=False)].append(snapshot)
    return [([one.rank for one in same], same[0]) for same in list(alike.values())[:_PLACES_NAMED]]


def _absent(still: Standstill, root: Root) -> str:
    sentences = [_waiting(still, root.wait)] if root.wait else []
    for ranks, snapshot in _by_whereabouts(still, root.ranks):
        several, who = len(ranks) > 1, rank_list(ranks).capitalize()
        where = _whereabouts(snapshot, several)
        if snapshot.condition in _CONDITIONS:
            sentences.append(_ranks_that(ranks, *_CONDITIONS[snapshot.condition]) + ".")
        elif root.wait is None or snapshot.condition != Condition.STILL or ranks[0] in root.wait.behind:
            sentences.append(f"{who} {where or ('stand still' if several else 'stands still')}.")
        else:
            idle = f"{'have' if several else 'has'} no collective pending"
            sentences.append(f"{who} {_missed(root.wait)}, and {where or idle}.")
    return " ".join(sentences)


def _tensors(operation: Operation) -> str:
    shapes = ", ".join("x".join(map(str, shape)) or "scalar" for shape in operation.shapes[:3])
    return shorten(f"{' '.join(operation.dtypes[:1])} [{shapes}]".strip(), 80)


def _mismatch(still: Standstill, root: Root) -> str:
    assert root.wait is not None
    wait = root.wait
    entries = {rank: still.calls.collective(rank, wait.operation) for rank in sorted(root.ranks)}
    odd = {rank: own for rank, own in entries.items() if own and signature(own) != signature(wait.operation)}
    if not odd:
        return _deadlock(still, root.ranks - {wait.rank}, wait)
    first, entry = next(iter(odd.items()))
    waiting = _waiting(still, wait, left_out=frozenset(odd))
    who = rank_list(rank for rank, own in odd.items() if signature(own) == signature(entry)).capitalize()
    if entry.kind != wait.operation.kind:
        where = _place(users_site(entry.stack) or site_of(still, first))
        return f"{waiting} {who} called {_name(entry.kind)} in its place{where}."
    sizes = f"{_tensors(entry)}{_place(users_site(entry.stack))}"
    return f"{waiting} {who} called it with {sizes}, and rank {wait.rank} with {_tensors(wait.operation)}."


def _parting(root: Root) -> str:
    """Where the sides parted, unless that is the mismatch itself, at the lines that it names."""
    if root.parting is None or root.wait is None:
        return ""
    divided = sides(root.parting)[:_PLACES_NAMED]
    sites = [telling_site(root.parting, side[0]) for side in divided]
    entries = [root.parting[side[0]] for side in divided]
    number = entries[0].number
    if number == root.wait.operation.number and sites == [users_site(entry.stack) for entry in entries]:
        return ""
    calls = [
        f"{rank_list(side)} called {_name(entry.kind)}{_place(site)}"
        for side, entry, site in zip(divided, entries, sites, strict=True)
    ]
    return f"They first part at collective {number}: {', and '.join(calls)}."


def _blame(root: Root) -> str:
    if not root.singled_out:
        return "Nothing shows which side left the common path."
    return f"{rank_list(root.ranks).capitalize()} left the common path." if _took_another_branch(root) else ""


def _took_another_branch(root: Root) -> bool:
    """As against passing other tensors to the same call."""
    paths = {call_path(entry) for entry in (root.parting or {}).values()}
    return root.cause == Cause.MISMATCHED_ORDER or len(paths) > 1


def _deadlock(still: Standstill, others: frozenset[int], wait: Wait) -> str:
    first = min(others & wait.awaited or others)
    other = still.waits[first][0]
    if first not in wait.absent:
        return f"{_waiting(still, wait)} {_waiting(still, other)} They wait for each other."
    same = [rank for rank in others & wait.absent if still.waits[rank][0].group == other.group]
    instead = _ranks_that(same, f"{_missed(wait)}, and waits", f"{_missed(wait)}, and wait")
    return f"{_waiting(still, wait)} {instead} {_in_operation(still, other)}."


def _missed(wait: Wait) -> str:
    return "never answered it" if wait.operation.number is None else "never called it"


def _stuck_device(still: Standstill, root: Root) -> str:
    assert root.wait is not None
    wait, who = root.wait, rank_list(root.ranks)
    where = _in_operation(still, wait)
    if wait.finished:
        return (
            f"{_ranks_that(root.ranks, 'is', 'are')} stuck {where}, "
            f"which {rank_list(wait.finished)} finished: a device has stopped."
        )
    if root.singled_out:
        return (
            f"{_waiting(still, wait, root.ranks)} The device never started it on {who}, though it was called."
        )
    return f"{_ranks_that(root.ranks, 'waits', 'wait')} {where}. All have called it, but it does not finish."


def root_text(still: Standstill, root: Root) -> str:
    if root.cause in (Cause.MISMATCHED_ORDER, Cause.MISMATCHED_SIZES):
        return " ".join(filter(None, [_mismatch(still, root), _parting(root), _blame(root)]))
    return _stuck_device(still, root) if root.cause == Cause.STUCK_DEVICE else _absent(still, root)


def title(still: Standstill) -> str:
    """Who waits in what, and what the ranks at the root do instead."""
    texts = [root_text(still, root) for root in still.roots[:_ROOTS_NAMED]]
    if others := {rank for root in still.roots[_ROOTS_NAMED:] for rank in root.ranks}:
        texts.append(f"{_ranks_that(others, 'is', 'are')} at the root too.")
    return " ".join(texts)


def opening(still: Standstill) -> str:
    """The verdict's first sentence."""
    stalled = [snapshot for snapshot in still.snapshots.values() if snapshot.stalled_s is not None]
    if not stalled:
        return "The job hangs."
    longest = max(
        stalled, key=lambda one: (one.step or 0, one.condition != Condition.HOLDS_GIL, one.stalled_s)
    )
    length = duration((longest.stalled_s or 0.0) * 1e6)
    if still.is_hang and longest.condition == Condition.HOLDS_GIL:  # Its last heartbeat is a little old.
        return f"The job hangs in step {longest.step} or just after. No step has ended for over {length}."
    if still.is_hang:
        return f"The job hangs in step {longest.step}, which had lasted {length} when last seen."
    return f"Step {longest.step} had lasted {length} when last seen, but that is no hang so far."


def pause_text(still: Standstill) -> str:
    """Why a standstill is not taken for a hang."""
    excused = [rank for rank, snapshot in still.snapshots.items() if is_excused(snapshot)]
    reasons = []
    for ranks, snapshot in _by_whereabouts(still, set(excused) - still.waits.keys() or excused):
        if activity(snapshot) == "starting" and snapshot.condition != Condition.RUNNING:
            reasons.append(f"{_ranks_that(ranks, 'has', 'have')} timed no step yet to judge it by.")
        else:
            reasons.append(f"{rank_list(ranks).capitalize()} {_whereabouts(snapshot, len(ranks) > 1)}.")
    waits = [_waiting(still, root.wait) for root in still.roots[:1] if root.wait is not None]
    return " ".join([opening(still), *reasons, *waits])


def past_pause_text(still: Standstill) -> str:
    """A standstill that the job got past."""
    stalled = [snapshot for snapshot in still.snapshots.values() if snapshot.stalled_s is not None]
    longest = max(stalled, key=lambda one: one.stalled_s or 0.0)
    length = duration((longest.stalled_s or 0.0) * 1e6)
    text = (
        f"The job paused for at least {length} after {plural(longest.step or 0, 'step')}, and then went on."
    )
    # The reports may be of pauses that followed each other, so they are told in their order.
    ranks_at: dict[str, list[int]] = defaultdict(list)
    for snapshot in sorted(stalled, key=lambda one: one.stalled_s or 0.0):
        if snapshot.rank in still.root_ranks and (site := site_of(still, snapshot.rank)):
            ranks_at[short_place(site)].append(snapshot.rank)
    places = [f"{_ranks_that(ranks, 'was', 'were')} in {place}." for place, ranks in ranks_at.items()]
    return " ".join([text, *places[:_PLACES_NAMED]])


def evidence(still: Standstill) -> str:
    """How the other ranks are held up, and what the conclusion rests on."""
    named = set(still.root_ranks)
    named |= {rank for root in still.roots if root.wait for rank in root.wait.present | {root.wait.rank}}
    by_kind: dict[str, list[int]] = defaultdict(list)
    for rank, own in still.waits.items():
        if rank not in named:
            by_kind[f"{_name(own[0].operation.kind)} in group {group_name(own[0].group)}"].append(rank)
    largest = sorted(by_kind.items(), key=lambda pair: -len(pair[1]))[:_WAITS_NAMED]
    sentences = [f"{_ranks_that(ranks, 'waits', 'wait')} behind them, in {kind}." for kind, ranks in largest]
    if not all(root.singled_out for root in still.roots):
        sentences.append("The evidence does not single out one of these ranks.")
    snapshots = [snapshot for snapshot in still.snapshots.values() if snapshot.condition != Condition.NO_DUMP]
    if any(snapshot.step is not None for snapshot in snapshots):
        hosts = sorted({snapshot.host for snapshot in snapshots if snapshot.rank in still.root_ranks})
        if hosts and len({snapshot.host for snapshot in snapshots}) > 1:
            sentences.append(f"The root is on {', '.join(map(_name, hosts[:_PLACES_NAMED]))}.")
        if not any(snapshot.dump.operations for snapshot in snapshots) and len(still.snapshots) > 1:
            sentences.append("The flight recorder holds no collectives, so this rests on the stacks alone.")
        sentences.append(
            f"The watchdog saved the stacks of {plural(sum(bool(s.stack) for s in snapshots), 'rank')}."
        )
    else:
        sentences.append(
            f"This rests on the dumps of {len(snapshots):,} of {len(still.snapshots):,} ranks, "
            "and assumes that they were written while the job stood still."
        )
        if any(own[0].operation.backend == "gloo" for own in still.waits.values()):
            sentences.append("gloo records no sends or receives, so a rank may be waiting in one unseen.")
    return " ".join(sentences)


def _is_in_ddp_forward(root: Root) -> bool:
    """Whether the ranks at the root parted from the others by a broadcast of DDP's."""
    entries = [entry for rank, entry in (root.parting or {}).items() if rank in root.ranks]
    return any(site.name == stalls.DDP_BUFFER_SYNC for entry in entries for site in entry.stack)


def advice(still: Standstill) -> str:
    root = still.roots[0]
    who = rank_list(rank for other in still.roots if other.cause == root.cause for rank in other.ranks)
    snapshot = still.snapshots.get(min(root.ranks), Snapshot(min(root.ranks), Condition.NO_DUMP))
    site = site_of(still, snapshot.rank)
    if snapshot.condition == Condition.STOPPED:
        return f"Resume {who} with `kill -CONT`, or detach the debugger."
    if snapshot.condition == Condition.EXITED:
        return (
            f"Find why {who} left early: an exception in the log, or fewer batches than the other ranks have."
        )
    if root.cause == Cause.DEAD_RANK:
        return (
            f"Look in the log of {who} and in its host's `dmesg` for a crash or the OOM killer, then restart."
        )
    if root.cause == Cause.MISMATCHED_SIZES and not _took_another_branch(root):
        return "Give this collective tensors of the same size and type on all ranks; pad them if need be."
    if root.cause in (Cause.MISMATCHED_ORDER, Cause.MISMATCHED_SIZES):
        return (
            "Make all ranks call the same collectives in the same order. Look for a branch before "
            "these calls that depends on the rank or on its data."
        ) + (_DDP_ADVICE if _is_in_ddp_forward(root) else "")
    if root.cause == Cause.STUCK_DEVICE and not root.singled_out and replays_graphs(still.snapshots):
        return (
            "The ranks may be waiting inside a CUDA graph, where the flight recorder sees nothing. Rerun "
            "without graphs to see which send or receive hangs. Also look for Xid errors in `dmesg`."
        )
    if root.cause == Cause.STUCK_DEVICE:
        return (
            f"Check the devices and links of {who}: CUDA errors in the job's log, Xid errors in `dmesg`, and "
            "`nvidia-smi`. Rerun with NCCL_DEBUG=WARN, and leave out the node if it happens again."
        )
    if snapshot.condition == Condition.NO_DUMP:
        return f"Add the dumps of {who} if there are any. Otherwise look in the log for why none was written."
    if site is None:
        return (
            f"Find what blocks the host of {who}: run `py-spy dump` on it while it hangs, or run "
            "the job under `tracekit collect`, which saves the stacks."
        )
    return f"Find why `{_name(site.name)}` does not get past {short_place(site)} on {who}."
