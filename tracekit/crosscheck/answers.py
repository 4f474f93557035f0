"""HTA's answers for some files. It runs apart, in a scratch folder, so that it can crash and litter."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tracekit.hta_bridge import require_hta

_CHILD = Path(__file__).with_name("child.py")


@dataclass
class Answer:
    figures: dict[str, float] = field(default_factory=dict)
    crashes: list[str] = field(default_factory=list)
    events: int | None = None  # that it loaded
    conventions: dict[str, Any] = field(default_factory=dict)


def answers(paths: Sequence[Path]) -> list[Answer]:
    require_hta()
    found: list[Answer] = []
    with tempfile.TemporaryDirectory(prefix="tracekit-") as scratch:
        job = Path(scratch, "job.json")
        results = [Path(scratch, f"{index}.json") for index in range(len(paths))]
        pairs = [[os.path.abspath(path), str(result)] for path, result in zip(paths, results, strict=True)]
        while len(found) < len(paths):
            job.write_text(json.dumps(pairs[len(found) :]))
            command = [sys.executable, str(_CHILD), str(job)]
            done = subprocess.run(command, cwd=scratch, stdin=subprocess.DEVNULL, capture_output=True)
            while len(found) < len(paths) and results[len(found)].exists():
                found.append(Answer(**json.loads(results[len(found)].read_text())))
            if len(found) < len(paths):
                how = (
                    f"signal {-done.returncode}" if done.returncode < 0 else f"exit status {done.returncode}"
                )
                found.append(Answer(crashes=[f"its process ended with {how}"]))
    return found
