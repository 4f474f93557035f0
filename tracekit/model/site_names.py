"""The site of each segment of host time."""

from dataclasses import dataclass

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import count_before, group, pick, strings
from tracekit.model.columns import Array
from tracekit.model.segments import Segments
from tracekit.model.sites import COMPILATION, Site, SiteKind
from tracekit.model.terms import Owner
from tracekit.model.vocabulary.host_time import is_collectors_span, without_instance
from tracekit.model.vocabulary.spans import AUTOGRAD_NODE

_NAMED_BY_OWN_SPAN = (Owner.GC, Owner.ALLOCATOR)  # and not by the operator that they interrupt
_IN_AUTOGRAD_ENGINE = Site(SiteKind.BETWEEN, "backward nodes")


@dataclass
class SegmentSites:
    distinct: Array  # of Sites
    code: Array  # for each segment, its index in `distinct`


def plain_name(name: str) -> str:
    """A span's name without the module, microbatch, graph or iterator that it was called for."""
    return without_instance(name.removeprefix(f"{AUTOGRAD_NODE}: "))


def name_sites(activity: Activity, segments: Segments) -> SegmentSites:
    """Time in an operator goes to the outermost operator.

    Python outside operators goes to its annotation, else to the user's line, else to the calls around it.
    """
    by_piece, piece_sites = _sites_of_pieces(activity)
    code = by_piece[segments.piece]

    unnamed = np.array([site.kind == SiteKind.BETWEEN for site in piece_sites], bool)[by_piece]
    unnamed &= activity.thread.owner == Owner.PYTHON
    in_python = np.flatnonzero(unnamed[segments.piece])
    line = activity.user_code.line_at(segments.start[in_python])
    code[in_python[line >= 0]] = len(piece_sites) + line[line >= 0]

    # Spans that differ only in their instance, such as one microbatch and the next, are one site.
    sites = strings([*piece_sites, *activity.user_code.frames])
    merged, kept = group(sites)
    return SegmentSites(distinct=sites[kept], code=merged.astype(np.int32)[code])


def _sites_of_pieces(activity: Activity) -> tuple[Array, list[Site]]:
    """The site of each piece of the training thread's time, without Python frames; and those sites."""
    calls, thread = activity.calls, activity.thread
    in_operator = (calls.outer_operator >= 0) & ~np.isin(calls.owner, _NAMED_BY_OWN_SPAN)
    name_of_path = np.where(in_operator, calls.outer_operator, calls.paths.name)
    annotation_of_path = calls.paths.nearest_name(calls.by_path("annotation"))

    python = thread.owner == Owner.PYTHON
    name = np.where(python, annotation_of_path[thread.path], name_of_path[thread.path])
    kind = np.where(in_operator[thread.path] & ~python, SiteKind.OPERATOR, SiteKind.SPAN).astype(np.int8)

    # The collectors' own spans say nothing about where in the program the thread is.
    unnamed = np.flatnonzero(python & (name < 0))
    landmark = (name_of_path >= 0) & ~calls.named(is_collectors_span)
    in_landmark = np.flatnonzero(~python & landmark[thread.path])
    landmarks = thread.path[in_landmark]
    following = count_before(in_landmark, unnamed)
    next_name = np.full(len(thread), -1, np.int32)
    kind[unnamed] = SiteKind.BETWEEN
    name[unnamed] = name_of_path[pick(landmarks, following - 1, 0)]
    next_name[unnamed] = name_of_path[pick(landmarks, following, 0)]

    code, first = group(kind, name, next_name)
    keys = zip(kind[first].tolist(), name[first].tolist(), next_name[first].tolist(), strict=True)
    sites = [_site(activity.names, *key) for key in keys]
    code[(calls.scope == Owner.COMPILE)[thread.path]] = len(sites)
    return code, [*sites, COMPILATION]


def _site(names: list[str], kind: int, name: int, next_name: int) -> Site:
    if kind == SiteKind.BETWEEN:
        before = plain_name(names[name]) if name >= 0 else "the start"
        after = plain_name(names[next_name]) if next_name >= 0 else "the end"
        return Site(SiteKind.BETWEEN, f"{before} and {after}")
    return Site(SiteKind(kind), plain_name(names[name])) if name >= 0 else _IN_AUTOGRAD_ENGINE
