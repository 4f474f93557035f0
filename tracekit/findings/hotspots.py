"""The large costs that no rule has claimed."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import caused_by, without
from tracekit.findings.comparisons import expected_ns, is_simple, over_cost, over_other_steps, over_peers
from tracekit.findings.finding import Basis, function_of
from tracekit.findings.remedy import sentences
from tracekit.findings.spots import large_spots
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import at_site, of_step, quoted
from tracekit.job.counted_steps import per_step
from tracekit.job.job import Job
from tracekit.job.peers.slow_ranks import slow_step_indices
from tracekit.model.sites import NO_SITE
from tracekit.model.terms import CAUSE_WORDS, HOST_CAUSES, OWNER_TITLES, Cause, Mode, Owner
from tracekit.text import rank_list

_NEARLY_ALL = 0.8
_PARTS_LISTED = 3
_SMALLEST_LISTED = 0.05  # of the spot's time

_NOT_KNOWN = "The traces cannot tell how much of it is needed."
_FOR_PEERS = "Share that work among all ranks, do it less often, or move it to another process."
_FOR_SOME_STEPS = "Do that work less often, or move it off the training thread."
_FOR_SIDE_WORK = (
    "If that code only logs or keeps books, run it less often, or on a sample of the data. If it prepares "
    "data, move it into the DataLoader's workers. If it is part of the model, compute once what does not "
    "change, and avoid large temporary tensors."
)
_FOR_BACKWARD = (
    "Most of it is the line's backward pass. Each index or slice of a tensor makes a gradient of the whole "
    "tensor's size, so take the pieces in one call (`unbind`, `split`), or work on the whole tensor."
)
_FOR_A_SLOW_OPERATOR = (
    "Look at its inputs with `--show operators`. Try another shape, memory layout or type, or another "
    "operator that gives the same result."
)
_FOR_A_LINE = (
    "Check whether that line needs all the data that it works on. Select or sample first, compute once what "
    "does not change, and let `torch.compile` fuse what remains."
)
_FOR_A_WAIT = "Do less of that in each step, or start it earlier, so that it runs beside compute."


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    comparisons: list[Callable[[Job, pd.DataFrame], list[Suspect]]] = [
        _on_some_ranks,
        _in_some_steps,
        _costly,
    ]
    found: list[Suspect] = []
    for compare in comparisons:
        for suspect in compare(job, cells):
            found.append(suspect)
            cells = without(cells, suspect.claim)
    return found


def _on_some_ranks(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    return [
        hotspot(spot, f"That is what {rank_list(spot.ranks)} spent there beyond the peers.", _FOR_PEERS)
        for spot in large_spots(job, over_peers(job, cells, slow_step_indices(job)), "place")
    ]


def _in_some_steps(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    usual = "the windows before the job slowed down" if job.counts_slow_windows else "a usual step"
    return [
        hotspot(spot, f"That code takes far less time in {usual}.", _FOR_SOME_STEPS)
        for spot in large_spots(job, over_other_steps(job, cells), "place")
    ]


def _costly(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    """Where samples are sparse, one cost is split between its line and that line's callers. It is joined."""
    by_leader: dict[str, list[pd.DataFrame]] = {}
    for spot in large_spots(job, over_cost(job, cells)):
        by_leader.setdefault(_shares_by_name(spot).index[0], []).append(spot.cells)
    spots = [Candidate(job, _at_own_lines(pd.concat(parts))) for parts in by_leader.values()]
    return [hotspot(spot, *_why_and_advice(spot)) for spot in spots]


def _at_own_lines(cells: pd.DataFrame) -> pd.DataFrame:
    """A line that only calls the model is not named where the line inside the model is known."""
    if cells["calls_model"].all():
        return cells
    return cells.assign(line=np.where(cells["calls_model"], np.array([NO_SITE], object), cells["line"]))


def _why_and_advice(spot: Candidate) -> tuple[str, str]:
    job, cells = spot.job, spot.cells

    def mostly(part: pd.DataFrame) -> bool:
        return bool(part["time_ns"].sum() > cells["time_ns"].sum() / 2)

    if mostly(cells[cells["side_work"]]):
        return "The traces show no backward pass for it.", _FOR_SIDE_WORK
    if not mostly(caused_by(cells, Cause.COMPUTE)):
        return "The device computes nothing meanwhile.", _FOR_A_WAIT
    if mostly(cells[~is_simple(cells)]):
        times = cells["work_ns"].sum() / max(expected_ns(job, cells).sum(), 1)
        why = f"It takes {times:,.0f} times what its FLOPs and bytes cost at other operators' rates."
        return why, _FOR_A_SLOW_OPERATOR
    why = "That is no matrix product or other layer, and one place seldom spends so much on such work."
    indexes = cells["backward"] & cells["operator"].isin(("aten::select", "aten::slice", "aten::index"))
    return why, _FOR_BACKWARD if mostly(cells[indexes]) else _FOR_A_LINE


def hotspot(spot: Candidate, why: str, advice: str, kind: str = "hotspot") -> Suspect:
    """Gives the spot's line, its operators, its share of the step, and as the saving its ceiling."""
    job = spot.job
    parts = _shares_by_name(spot)
    is_alone = parts.iloc[0] >= _NEARLY_ALL
    subject = f"{parts.index[0]} takes" if is_alone else f"{parts.index[0]} and other work take"
    listed = [
        f"{name} ({share:.0%})"
        for name, share in parts[parts >= _SMALLEST_LISTED].head(_PARTS_LISTED).items()
    ]
    place = f" {at_site(spot.sites[0].site)}" if spot.sites else ""
    return spot.named(
        kind,
        subject=function_of(spot.sites) or str(parts.index[0]).replace("`", ""),
        title=f"{subject[0].upper()}{subject[1:]} {of_step(job, spot.time_ns)}{place}" + spot.if_only_once,
        evidence=sentences(
            "" if is_alone else f"The time goes to {', '.join(listed)}.",
            _most_of(spot, "module", "It runs in the module {}."),
            _most_of(spot, "kernel", "Its kernel is {}.") if job.mode == Mode.GPU else "",
            why,
            _NOT_KNOWN,
        ),
        advice=advice,
        basis=Basis.BOUND,
    )


def _shares_by_name(spot: Candidate) -> "pd.Series[float]":
    """The spot's time by operator, or else by what the host or the device did; the largest first."""
    keys = ["operator", "backward", "cause", "owner"]
    rows = per_step(spot.job, spot.cells, keys, ["time_ns"])
    names = [_name(*key) for key in zip(*(rows[key] for key in keys), strict=True)]
    by_name: pd.Series[float] = (
        rows["time_ns"].groupby(names).sum().sort_values(ascending=False, kind="stable")
    )
    return by_name / float(by_name.sum())


def _name(operator: str, backward: bool, cause: int, owner: int) -> str:
    if cause not in (Cause.COMPUTE, *HOST_CAUSES) or (cause == Cause.COMPUTE and not operator):
        return CAUSE_WORDS[Cause(cause).word].subject.lower()
    if operator:
        return f"the backward of {quoted(operator)}" if backward else quoted(operator)
    return OWNER_TITLES[Owner(owner).word]


def _most_of(spot: Candidate, key: str, sentence: str) -> str:
    by_key = spot.cells.groupby(key)["time_ns"].sum()
    name = str(by_key.idxmax())
    return sentence.format(quoted(name)) if name and by_key.max() >= _NEARLY_ALL * by_key.sum() else ""
