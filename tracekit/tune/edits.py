"""From what a setting changed in the running job to the edits that do the same."""

import linecache
import os
from collections.abc import Collection, Sequence

from tracekit.findings.setting import SETTINGS
from tracekit.model.vocabulary.trainers import Framework
from tracekit.tune.trials import Edit
from tracekit_collectors.protocol.overrides import Effect
from tracekit_collectors.protocol.source_code import without_literals


def edits_for(effects: Sequence[Effect], frameworks: Collection[Framework]) -> tuple[Edit, ...]:
    """The effects are those of one setting. A library that repeats the user's own call needs no edit."""
    applied = [effect for effect in effects if not effect.refused]
    own = {effect.text for effect in applied if not effect.place.through_library}
    needed = [effect for effect in applied if not (effect.place.through_library and effect.text in own)]
    return tuple(dict.fromkeys(_edit(effect, frameworks) for effect in needed))


def _edit(effect: Effect, frameworks: Collection[Framework]) -> Edit:
    name, value, text, (file, line, through_library), _ = effect
    if through_library:
        setting = SETTINGS[name]
        codes = (setting.written(value, one) for one in setting.by_framework if one in frameworks)
        if code := next(filter(None, codes), None):
            return Edit(name, value, f"use {code}")
        text += ". A library makes that call, so look for its own setting"
    if not file:
        return Edit(name, value, text if through_library else f"in the command's environment, {text}")
    source = "".join(without_literals("".join(linecache.getlines(file)))[line - 1 : line])
    return Edit(name, value, text, file.removeprefix(os.getcwd() + os.sep), line, source.strip())
