"""Sections of what `tracekit collect` writes into a trace, checked before use."""

from typing import Annotated, TypeVar

import msgspec

from tracekit.model.sites import Site, SiteKind
from tracekit.model.trace import TraceInfo

Section = TypeVar("Section")
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**48)]  # small enough to turn from us into ns
NotedLine = tuple[str, Count, str, Count]  # file, line, function, checksum of the line's text


def site_of(noted_line: NotedLine) -> Site:
    file, line, function, checksum = noted_line
    return Site(SiteKind.FRAME, function, file, line, checksum)


def noted(info: TraceInfo, key: str, form: type[Section]) -> Section | None:
    """None if the section is absent or damaged. Each is optional, so the analysis goes on without it."""
    try:
        return msgspec.convert(info.collector.get(key), form)
    except msgspec.ValidationError:
        return None
