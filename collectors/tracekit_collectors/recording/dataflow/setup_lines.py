"""Lines that shape the batches, or switch a costly mode on.

They run before training, or in a worker, so they are found by their text.
"""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable

from tracekit_collectors.recording.user_lines import Line

_PATTERNS = {
    "fixed_length": r"""padding["']?\s*[=:]\s*[^,]*["']max_length["']|pad_to_max_length=True""",
    "pads": r"(?i:\bpad\(|\[[\w.]*pad[\w.]*\]\s*\*|\]\s*\*\s*\(.*-\s*(len\(|\w+\))|full\(.*(pad|max_?len))",
    "loader": r"\bDataLoader\(",
    "seed": r"(seed|seed_everything|default_rng|RandomState)\(",
    "detect_anomaly": r"detect_anomaly\b(?!\s*[(=]\s*False)",
    "find_unused_parameters": r"find_unused_parameters(_true|\s*=(?!\s*False))",
    "checkpointing": r"\bcheckpoint(_sequential|_wrapper)?\(|_checkpointing(_enable\(|\(|\s*=(?!\s*False))",
    "input_gradient": r"enable_input_require_grads\(",
    "float64": r"\.double\(\)|torch\.(float64|double)\b",
}
_DEFINITION = re.compile(r"(\s*)(?:async )?def (\w+)")


def setup_lines(files: Iterable[str]) -> dict[str, list[Line]]:
    found: dict[str, list[Line]] = {kind: [] for kind in _PATTERNS}
    patterns = {kind: re.compile(pattern) for kind, pattern in _PATTERNS.items()}
    for file in files:
        function, indent = "<module>", -1
        for number, text in enumerate(linecache.getlines(file), 1):
            code = text.partition("#")[0]
            if definition := _DEFINITION.match(code):
                function, indent = definition[2], len(definition[1])
                continue
            if code.strip(" \n)") and len(code) - len(code.lstrip()) <= indent:
                function, indent = "<module>", -1
            for kind, pattern in patterns.items():
                if pattern.search(code):
                    found[kind].append((file, number, function))
    return found
