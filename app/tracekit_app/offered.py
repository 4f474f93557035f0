"""The runs that the dashboard offers: what each is called, and how a URL names it."""

import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath

from tracekit.errors import TracekitError
from tracekit.loaded import Loaded
from tracekit.read.measurements import is_measurement
from tracekit.text import printable

_USUAL_FOLDER = "profilers"  # the default of `collect`, which tells nothing about a run


@dataclass(frozen=True)
class Offered:
    paths: tuple[str, ...]
    address: str  # names it in a URL, however its paths were typed
    title: str
    is_measurement: bool  # a saved result of `bench` or `tune`, which has one view and no pages


@dataclass(frozen=True)
class Others:
    """For a page that can set the chosen run beside another."""

    chosen: Offered
    runs: list[Offered]  # without the chosen one
    open_filtered: Callable[[Offered], Loaded]

    def open(self, other: Offered) -> Loaded:
        """Under the sidebar's filters."""
        try:
            return self.open_filtered(other)
        except TracekitError as error:
            raise TracekitError(f"In `{other.title}`: {error}") from None


def offered(runs: list[list[str]]) -> list[Offered]:
    """`runs` holds the paths of each run."""
    by_address = {_address(paths): tuple(paths) for paths in runs}
    titles = _titles(list(by_address))
    return [
        Offered(paths, address, title, len(paths) == 1 and is_measurement(paths[0]))
        for (address, paths), title in zip(by_address.items(), titles, strict=True)
    ]


def named_by(text: str, runs: list[Offered]) -> Offered:
    """The run that a URL names."""
    for run in runs:
        if text == run.address:
            return run
    raise TracekitError(
        f"This link is for the run `{text}`, which this dashboard does not offer. "
        "Choose a run in the sidebar, or start `tracekit dashboard` with that path."
    )


def _address(paths: list[str]) -> str:
    resolved = sorted(printable(os.path.realpath(path)) for path in paths)
    if len(resolved) == 1:
        return resolved[0]
    checksum = zlib.crc32("\n".join(resolved).encode())
    return f"{os.path.commonpath(resolved)} ({len(resolved)} paths, {checksum:08x})"


def _titles(addresses: list[str]) -> list[str]:
    """The end of each path, with as many folders as it takes to tell it from the others."""
    paths = [PurePath(address) for address in addresses]
    if len({path.parent if path.name == _USUAL_FOLDER else path for path in paths}) == len(paths):
        paths = [path.parent if path.name == _USUAL_FOLDER else path for path in paths]

    def title(path: PurePath) -> str:
        for count in range(1, len(path.parts)):
            end = path.parts[-count:]
            if sum(other.parts[-count:] == end for other in paths) == 1:
                return str(PurePath(*end))
        return str(path)

    return [title(path) for path in paths]
