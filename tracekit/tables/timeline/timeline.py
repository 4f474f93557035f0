"""What did each rank do when? Lanes on the common clock, no finer than the reader can see."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tracekit.job.comm.matching.match import matching
from tracekit.job.comm.waits import held_up, waits
from tracekit.job.job import Each, Job
from tracekit.model.activity import Activity
from tracekit.model.arrays import group, max_by, per_name, strings, sum_by
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals, overlaps, union
from tracekit.model.nesting import flatten
from tracekit.model.segments import label_segments
from tracekit.model.site_names import name_sites
from tracekit.model.table import Table
from tracekit.model.terms import HOST_CAUSES, Cause, WorkKind
from tracekit.model.vocabulary.kernel_names import short_name
from tracekit.tables.timeline.time_range import TimeRange, intervals_of, of_files

HOST_HIDDEN = "host_hidden"
_FULL = 0.95  # neighbouring bins that are this full are drawn as one bar

TIMELINE = Table(
    "timeline",
    "The first window's lanes on the common clock. Pieces shorter than a bin are packed into bars.",
    {
        "rank": "The rank.",
        "window": "The profiling window.",
        "lane": "`host`, `compute` or `communication`.",
        "state": f"A cause of the ledger, though communication is listed hidden or not; or `{HOST_HIDDEN}`: "
        "host work that the device did not wait for.",
        "name": "The kernel, site or collective; of several, the longest.",
        "start_us": "Start.",
        "end_us": "End; for packed pieces, the start plus their total time.",
        "pieces": "How many pieces the bar stands for.",
        "time_us": "Their total time within the range.",
        "whole_us": "Their total time, with what lies outside the range.",
    },
    "Nothing ran in this range.",
)


class Pieces(Intervals):
    name: Array  # indexes `Track.names`


@dataclass
class Track:
    """All that one lane spent in one state."""

    lane: str
    state: str
    pieces: Pieces
    names: Array


def tracks(activity: Activity) -> list[Track]:
    """The host and compute lanes of one file, on its own clock."""
    segments, work = label_segments(activity), activity.work
    sites = name_sites(activity, segments)
    site_names = strings([str(site) for site in sites.distinct])

    def host_track(state: str, mask: Array) -> Track:
        pieces = Pieces(segments.start, segments.end, sites.code).take(mask)
        return Track("host", state, pieces.merged(pieces.name), site_names)

    def idle_track(cause: Cause) -> Track:
        unnamed = np.zeros(len(segments), np.int32)
        pieces = Pieces(segments.start, segments.end, unnamed).take(segments.cause == cause)
        return Track("compute", cause.word, pieces.merged(), strings([""]))

    result = [host_track(HOST_HIDDEN, segments.dispatching & ~np.isin(segments.cause, HOST_CAUSES))]
    result += [host_track(cause.word, segments.cause == cause) for cause in HOST_CAUSES]
    result += [idle_track(Cause.DEVICE_GAP), idle_track(Cause.UNRECORDED)]
    used, name = np.unique(work.name, return_inverse=True)
    names = per_name(activity.names, used, short_name)
    kinds = [(Cause.COMPUTE, work.kind == WorkKind.COMPUTE), (Cause.MEMORY, work.kind == WorkKind.MEMORY)]
    return result + _layered("compute", work.start, work.end, name, names, kinds)


def _layered(
    lane: str, start: Array, end: Array, name: Array, names: Array, states: list[tuple[Cause, Array]]
) -> list[Track]:
    """Spans that may overlap, as tracks that do not: each state hides those after it."""
    result, taken = [], union(start[:0], end[:0])
    for cause, mask in states:
        own = np.flatnonzero(mask & (end > start))
        flat, row = flatten(start[own], end[own])
        visible, piece, _ = overlaps(flat, union(start[own], end[own]) - taken)
        result.append(
            Track(lane, cause.word, Pieces(visible.start, visible.end, name[own[row[piece]]]), names)
        )
        taken = taken | flat
    return result


def _communication(rows: pd.DataFrame) -> list[Track]:
    """Each collective is two spans: first all the waits, then all the transfers."""
    ready, end, bubble = (rows[name].to_numpy() for name in ("ready", "end", "bubble"))
    released = ready + rows["held_ns"].to_numpy()
    name, names = pd.factorize(rows["kind"] + (" " + rows["module"]).str.rstrip())
    no, yes = np.zeros(len(rows), bool), np.ones(len(rows), bool)
    states = [
        (Cause.PIPELINE_BUBBLE, np.append(bubble, no)),
        (Cause.COMM_WAIT, np.append(~bubble, no)),
        (Cause.COMM_TRANSFER, np.append(no, yes)),
    ]
    starts, ends = np.append(ready, released), np.append(released, end)
    return _layered("communication", starts, ends, np.tile(name, 2), strings(list(names)), states)


def _bars(track: Track, within: TimeRange) -> dict[str, Array]:
    """The track within the range. Short pieces keep their total length, so that sparse never looks busy."""
    pieces = track.pieces.take((track.pieces.end > within.start) & (track.pieces.start < within.end))
    start, end = np.maximum(pieces.start, within.start), np.minimum(pieces.end, within.end)
    length = end - start
    opens_bar = _bar_openings(start, length, within)
    bar, first = np.cumsum(opens_bar) - 1, np.flatnonzero(opens_bar)
    time = sum_by(bar, length, len(first))
    longest = np.flatnonzero(length == max_by(bar, length, len(first))[bar])
    reach = max_by(bar, end, len(first), within.start)
    return {
        "name": track.names[pieces.name[longest[group(bar[longest])[1]]]],
        "start_ns": start[first],
        "end_ns": np.where(time >= _FULL * (reach - start[first]), reach, start[first] + time),
        "pieces": np.bincount(bar, minlength=len(first)),
        "time_ns": time,
        "whole_ns": sum_by(bar, pieces.end - pieces.start, len(first)),
    }


def _bar_openings(start: Array, length: Array, within: TimeRange) -> Array:
    """Whether each piece begins a bar. Short pieces in one bin share a bar, and so do full bins in a row."""
    opens = np.ones(len(start), bool)
    if len(start) <= within.bins:
        return opens
    short = length < within.resolution
    bin_index = (start - within.start) // within.resolution
    opens[1:] = ~(short[1:] & short[:-1] & (bin_index[1:] == bin_index[:-1]))

    first = np.flatnonzero(opens)
    reaches_next = np.add.reduceat(length, first)[:-1] >= _FULL * np.diff(start[first])
    opens[first[1:][reaches_next & short[first[1:]] & short[first[:-1]]]] = False
    return opens


def _table(within: TimeRange, by_rank: list[tuple[int, Track]]) -> pd.DataFrame:
    if not by_rank:
        return TIMELINE.frame()
    bars = [_bars(track, within) for _, track in by_rank]
    counts = [len(own["name"]) for own in bars]
    labels = pd.DataFrame(
        [(rank, within.window, track.lane, track.state) for rank, track in by_rank],
        columns=["rank", "window", "lane", "state"],
    )
    rows = labels.iloc[np.repeat(np.arange(len(bars)), counts)].reset_index(drop=True)
    rows = rows.assign(**{name: np.concatenate([own[name] for own in bars]) for name in bars[0]})
    return TIMELINE.frame(rows.sort_values(["rank", "lane", "start_ns"], kind="stable"))


def timeline(job: Job, each: Each, within: TimeRange) -> pd.DataFrame:
    rows, clocks = waits(job), matching(job).clocks
    of_file = job.rows_by_file(rows)
    by_rank = []
    for file, own in zip(within.files, of_files(job, each, within.files, tracks), strict=True):
        for track in [*own, *_communication(rows.iloc[of_file[file]])]:
            start, end = (clocks.align(file, times) for times in (track.pieces.start, track.pieces.end))
            aligned = Track(track.lane, track.state, Pieces(start, end, track.pieces.name), track.names)
            by_rank.append((job.files[file].rank, aligned))
    return _table(within, by_rank)


def critical_lane(segments: pd.DataFrame, within: TimeRange) -> pd.DataFrame:
    """The table `critical_segments` in the form of the timeline, as the lane `critical`."""
    by_rank = []
    for _, own in segments[segments["window"] == within.window].groupby(["rank", "cause"]):
        path = intervals_of(own)
        pieces = Pieces(path.start, path.end, np.zeros(len(own), int))
        by_rank.append((own["rank"].iloc[0], Track("critical", own["cause"].iloc[0], pieces, strings([""]))))
    return _table(within, by_rank)


def waiting_shares(job: Job, within: TimeRange) -> Array:
    """For each file and bin of the range, the share spent waiting for a peer or a stage. Opens no trace."""
    clocks, edges = matching(job).clocks, within.edges
    shares = np.zeros((len(within.files), len(edges) - 1))
    for row, file in enumerate(within.files):
        held = held_up(job, file)[1]
        aligned = Intervals(clocks.align(file, held.start), clocks.align(file, held.end))
        shares[row] = aligned.covered(edges[:-1], edges[1:]) / np.diff(edges)
    return shares
