"""Messages name the options of the command line. A page names its own controls instead."""

import re

from tracekit.replay.options import flag_of
from tracekit_app.whatif_controls import LABELS

_LABELS = {"window": "Window", "steps": "Steps", "ranks": "Ranks", "peaks": "Your GPU's peaks"} | LABELS
_BY_FLAG = {flag_of(option): label for option, label in _LABELS.items()}
# What stands in backticks is a name or a whole command, and stays as it is.
_CODE_OR_FLAG = re.compile(r"`[^`]*`|(?<![^\s(])(?P<flag>--[a-z-]+)(?: [A-Z_]{2,}\b)?")


def as_on_page(text: str) -> str:
    def control(found: re.Match[str]) -> str:
        return f"“{_BY_FLAG[found['flag']]}”" if found["flag"] in _BY_FLAG else found[0]

    return _CODE_OR_FLAG.sub(control, text)
