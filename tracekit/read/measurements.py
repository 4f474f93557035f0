"""The JSON that `tracekit bench` and `tracekit tune` print, read back from a file."""

import json
import os
import re
from pathlib import Path
from typing import Any, Literal

import msgspec

from tracekit.errors import TracekitError
from tracekit.read.files import text_of

_HEAD_BYTES = 2**20  # `format` is the first member, unless a tool has sorted them
_LARGEST_BYTES = 2**24
_FORMAT = re.compile(r'"format"\s*:\s*"tracekit-(bench|tune)"')


class Timed(msgspec.Struct, kw_only=True):
    """A job's step over that of the job it was measured against."""

    step_us: float | None
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    training: str


class Command(Timed, kw_only=True):
    name: str
    command: str
    launches: int
    speed: str
    win: bool
    peak_bytes: float | None


class Edit(msgspec.Struct):
    text: str
    file: str | None
    line: int | None
    source: str


class Trial(Timed, kw_only=True):
    setting: str
    value: Any
    predicted_ratio: float | None
    outcome: str
    kept: bool
    note: str


class _Saved(msgspec.Struct, tag_field="format"):
    schema_version: Literal[1]
    verdict: str
    notes: list[str]
    launches: int
    duration_s: float
    interrupted: bool


class SavedBench(_Saved, tag="tracekit-bench"):
    results: list[Command]


class SavedTuning(_Saved, tag="tracekit-tune"):
    command: str
    trials: list[Trial]
    edits: list[Edit]


def is_measurement(path: str | os.PathLike[str]) -> bool:
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_BYTES:
            return False
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    return bool(_FORMAT.search(head.decode(json.detect_encoding(head), errors="replace")))


def read_measurement(path: str) -> SavedBench | SavedTuning:
    try:
        saved: SavedBench | SavedTuning = msgspec.json.decode(
            text_of(Path(path)), type=SavedBench | SavedTuning
        )
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise TracekitError(
            f"{path} is not whole, or is from another release of tracekit ({error}). "
            "Write it again with the `--json` of `tracekit bench` or `tracekit tune`."
        ) from None
    return saved
