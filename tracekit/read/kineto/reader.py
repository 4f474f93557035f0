"""torch.profiler's JSON to traces: one, unless a tool has merged several ranks into the file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tracekit.model.trace import Thread, Trace, TraceInfo, TraceWarning
from tracekit.read import ordering, reader_in_use
from tracekit.read.files import TraceFile
from tracekit.read.formats import Scratch
from tracekit.read.kineto import exported, merged
from tracekit.read.kineto.document import Document
from tracekit.read.kineto.events import Events
from tracekit.read.kineto.foreign import refuse_if_foreign
from tracekit.read.kineto.header import ABSOLUTE_NS, base_time_ns, describe
from tracekit.read.kineto.lookahead import Lookahead
from tracekit.read.limits import Refused
from tracekit.read.rows import Rows
from tracekit.read.tables import RawTrace
from tracekit.read.unpack import Unpacker
from tracekit.text import plural, printable

_REASONS_NAMED = 4


@dataclass
class _Parsed:
    raw: RawTrace
    document: Document
    events: Events
    compression_is_cut: bool


def read(file: TraceFile, unpacker: Unpacker, _: Scratch) -> list[Trace]:
    rows = Rows()
    events = Events(rows)
    parsed = _parse(unpacker, rows, events, _fast_path(rows, events))
    header = parsed.document.header
    info = describe(file.name, header)
    if exported.is_export(header):
        files = exported.listed_files(header)
        parts = exported.split(*_parse_with_labels(file), info, files)
    else:
        refuse_if_foreign(parsed.raw, info, events, header)
        parts = _ranks(file, parsed, info)
    if not parts:
        raise Refused(_why_nothing(parsed))

    traces = [raw.finish(own_info) for raw, own_info in parts]
    for trace in traces:
        if trace.info.origin_ns < ABSOLUTE_NS:
            trace.info.origin_ns += base_time_ns(header)
    return traces


def _ranks(file: TraceFile, parsed: _Parsed, info: TraceInfo) -> list[tuple[RawTrace, TraceInfo]]:
    if not merged.is_merged(parsed.raw):
        _drop_unstamped(parsed.raw, parsed.events)
        info.warnings = list(_warnings(printable(file.name), parsed))
        return [(parsed.raw, info)] if len(parsed.raw) else []
    parts = merged.split(*_parse_with_labels(file), info)
    for raw, _ in parts:
        _drop_unstamped(raw, parsed.events)
    for _, own_info in parts:
        own_info.warnings = list(_warnings(printable(file.name), parsed))
    return parts


def _parse(
    unpacker: Unpacker, rows: Rows, events: Events, scan: Callable[[Lookahead], int] | None
) -> _Parsed:
    document = Document(Lookahead(unpacker.text()), events, scan)
    try:
        document.read()
    except Refused:
        if not unpacker.is_cut:
            raise
    events.pair_halves()
    events.dropped["that could not be parsed"] += events.not_events
    threads = [Thread(*key, events.thread_names.get(key, "")) for key in rows.threads]
    raw = RawTrace(rows.release(), list(rows.names), rows.args, threads)
    return _Parsed(raw, document, events, unpacker.is_cut)


def _parse_with_labels(file: TraceFile) -> tuple[RawTrace, merged.LabelledEvents]:
    rows = Rows()
    events = merged.LabelledEvents(rows)
    with file.path.open("rb", buffering=0) as stored:
        return _parse(Unpacker(stored, file.packed_bytes), rows, events, scan=None).raw, events


def _fast_path(rows: Rows, events: Events) -> Callable[[Lookahead], int] | None:
    if reader_in_use() != "C":
        return None
    from tracekit.read.kineto.scanner import Scanner

    return Scanner(rows, events).scan


def _drop_unstamped(raw: RawTrace, events: Events) -> None:
    events.dropped["stamped with time zero, long before the rest"] += ordering.drop_unstamped(raw.tables)


def _dropped(events: Events) -> str:
    reasons = (+events.dropped).most_common(_REASONS_NAMED)
    return "; ".join(f"{plural(count, 'event')} {reason}" for reason, count in reasons)


def _why_nothing(parsed: _Parsed) -> str:
    if parsed.compression_is_cut or not parsed.document.complete:
        return (
            "it is cut off or malformed before its first event. "
            "If it is still being written, wait; otherwise copy it again."
        )
    if dropped := _dropped(parsed.events):
        return f"it holds only {dropped}. Give a file that torch.profiler wrote."
    return "its list of events is empty. Check that the profiler was active during at least one step."


def _warnings(name: str, parsed: _Parsed) -> Iterator[TraceWarning]:
    events = parsed.events
    if not parsed.document.complete:
        how = " (its compressed data is cut off)" if parsed.compression_is_cut else ""
        yield TraceWarning(
            "truncated",
            f"{name} ends early{how}. The {plural(len(parsed.raw), 'event')} before the cut were kept. "
            "Events are not in order of time, so any step may lack some, and seem idle where it was not. "
            "No finding rests on this file.",
        )
    elif parsed.compression_is_cut:
        yield TraceWarning(
            "repaired",
            f"{name} holds all its events, but its compressed data ends in the wrong place, so its checksum "
            "may be unchecked.",
        )
    if events.repaired:
        yield TraceWarning(
            "repaired", f"{name} is not valid JSON; {plural(events.repaired, 'event')} had to be repaired."
        )
    if dropped := _dropped(events):
        yield TraceWarning("dropped_events", f"{name}: left out {dropped}.")
    if parsed.document.trailing_text:
        yield TraceWarning(
            "dropped_events",
            f"{name}: left out the text after the end of the trace. Keep one trace per file.",
        )
