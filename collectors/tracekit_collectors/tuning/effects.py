"""Tells `tune` what the overrides did. A setting that reports no effect is not measured."""

from __future__ import annotations

from typing import Any

from tracekit_collectors.protocol.overrides import Effect, Place, append_effect

_NOWHERE = Place()
_file = ""
_told: set[Effect] = set()


def send_to(file: str) -> None:
    global _file
    _file = file


def applied(setting: str, value: Any, edit: str, place: Place = _NOWHERE) -> None:
    _tell(Effect(setting, value, edit, place))


def refused(setting: str, reason: str, place: Place = _NOWHERE) -> None:
    _tell(Effect(setting, None, reason, place, refused=True))


def _tell(effect: Effect) -> None:
    if effect not in _told:
        _told.add(effect)
        append_effect(_file, effect)
